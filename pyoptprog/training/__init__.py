"""Training a program on data. `trainer.py` has the course of a fit, from start to end."""
