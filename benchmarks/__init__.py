"""Benchmarks of jetray against peer libraries. Run each as `python -m benchmarks.NAME`."""
