"""The engine that solves with NumPy and SciPy alone. It has no derivatives, and never starts Julia.

It shares no code with Julia's solvers, and so is an independent check of them.
"""
