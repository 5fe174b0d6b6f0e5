"""Checks of the accelerated GPU paths against their reference implementations."""
