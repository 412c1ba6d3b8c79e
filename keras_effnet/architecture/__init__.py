"""What a network is, what it costs and how it is built."""
