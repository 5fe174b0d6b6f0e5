"""The closure benchmark: how close the limit comes to optima that are known."""
