"""Constraints on a program's outputs.

Users state *rules*, as text or as arrays (`stated`). A rule gives one or more *constraints*, each a
row of `lower <= A y <= upper`, in which `y` may be followed by products of its entries. The rules
of a program are compiled once, and the compiled form is bound to each batch's inputs to give the
feasible region of each sample (`compiled`).
"""
