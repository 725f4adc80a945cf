"""Quadratic programs that the caller states, directly or in CVXPY."""
