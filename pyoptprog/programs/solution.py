"""Pickled solutions and statuses of version 1 name this module."""

from pyoptprog.engines.solution import Solution, Status

__all__ = ["Solution", "Status"]
