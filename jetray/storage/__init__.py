"""Directories, content-addressed stages and leases, on a local disk or an object store."""
