"""What a network is, how it is wired and what it costs. No Keras."""
