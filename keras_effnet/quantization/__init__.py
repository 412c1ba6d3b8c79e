"""From float weights to int8, with or without more training."""
