"""Classifiers that take padded jets: the default tagger, and users' own modules."""
