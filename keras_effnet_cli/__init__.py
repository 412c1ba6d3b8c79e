"""The `keras-effnet` command. It stands beside the package so that it starts without Keras."""
