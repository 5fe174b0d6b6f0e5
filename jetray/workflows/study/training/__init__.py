"""Training a study's networks on Ray Train."""
