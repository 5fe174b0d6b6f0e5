"""Public data sets: the catalogue and the resumable download."""
