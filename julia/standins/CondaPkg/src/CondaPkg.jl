"""
A stand-in, not the package of this name. PythonCall.jl imports it, and calls it only to find a
Python interpreter, which it never has to do inside Python.
"""
module CondaPkg end
