"""
The classic programs of machine learning: least squares, the hinge loss and matrix recovery.

`X` holds one sample in each column. A solver takes its iterate, runs at most `steps` iterations on
it in place, and returns `(; objective, optimality, iterations, converged, stalled)` and what it
derives from the iterate. Calling it again continues the solve.
"""
module Linear

using LinearAlgebra
using ..OptProg: precompiling

include("factorizations.jl")
include("least_squares.jl")
include("lasso.jl")
include("hypergradient.jl")
include("penalty_search.jl")
include("hinge.jl")
include("interior_point.jl")
include("measurements.jl")
include("recovery.jl")
include("precompile.jl")

end
