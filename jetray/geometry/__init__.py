"""The Energy Mover's Distance, and what is built on it."""
