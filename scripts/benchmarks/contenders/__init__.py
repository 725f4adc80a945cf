"""The implementations that `benchmark.py` times. Each module has a class `Model`."""
