"""From a description to a Keras model, in each of its forms, and back."""
