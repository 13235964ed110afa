"""The parts of `scripts/stress.py`. Only `calls` and `judge` know jaxlin."""
