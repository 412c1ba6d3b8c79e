"""What a model learned, as a page, pictures and tables."""
