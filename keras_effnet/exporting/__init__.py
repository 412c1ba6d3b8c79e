"""From a trained model to a verified file for a device."""
