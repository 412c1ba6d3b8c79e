"""Searches with Keras Tuner: spaces, budgets, trials and their frontier."""
