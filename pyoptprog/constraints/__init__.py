"""Constraints on a program's outputs: what users state, each row's limits, and the stored form."""
