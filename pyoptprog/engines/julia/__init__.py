"""The engine that computes in Julia, through the functions of its module `Calls`.

Julia sees a C-ordered array with its axes reversed, and without a copy. So a sample is a column
there, and a parameter goes as its transpose in Fortran order, to arrive in its documented shape.
"""
