"""The pieces that `train` and the recipes join around `model.fit`."""
