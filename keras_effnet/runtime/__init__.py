"""The inference graph: folding it, writing it for LiteRT, running and timing it. No Keras."""
