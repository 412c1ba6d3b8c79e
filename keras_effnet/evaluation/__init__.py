"""Opens any MODEL, classifies with it, and reports how well it does."""
