"""Scaling laws of the loss in a network's parameters and training data."""
