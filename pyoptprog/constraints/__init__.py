"""Constraints on a program's outputs: what users state, its units, and its stored form."""
