"""The transformer, its embeddings and its output heads."""
