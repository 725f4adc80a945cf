"""
The classic programs of machine learning: least squares, the hinge loss and matrix recovery.

`X` holds one sample in each column, dense or sparse. A solver runs at most `steps` iterations, and
returns `(; objective, optimality, iterations, converged, stalled)` and any further results.
"""
module Linear

using LinearAlgebra
using ..OptProg: Calls, SparseRows, add_row!, checkpoint, entries, multiply_row, select_rows

include("factorizations.jl")
include("design.jl")
include("normal_equations.jl")
include("column_space.jl")
include("least_squares.jl")
include("lasso.jl")
include("hypergradient.jl")
include("penalty_search.jl")
include("hinge.jl")
include("interior_point.jl")
include("measurements.jl")
include("recovery.jl")
include("workload.jl")

end
