"""Configs, and what `train`, `predict` and `evaluate` do."""
