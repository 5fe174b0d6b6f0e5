"""Jet files: finding, reading, writing and simulating them."""
