"""The package version, in a module that any other can import without a cycle."""

__version__ = "0.1.0"
