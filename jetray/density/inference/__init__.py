"""Scoring and sampling with a trained network."""
