"""Published checkpoints and earlier runs as sources of weights."""
