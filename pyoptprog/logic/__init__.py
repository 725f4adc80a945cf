"""Predicates learned from facts, and queries that chain them."""

from pyoptprog.logic.files import read_facts
from pyoptprog.logic.theory import Theory

__all__ = ["Theory", "read_facts"]
