"""
Predicates learned from facts, and the steps that answer a conjunction of them.

Objects, predicates and slots are counted from zero in the arguments of `train!`, `truths` and
`least_costs`, as their caller counts them.
"""
module Logic

using LinearAlgebra
using Random
using ..OptProg: adam!, checkpoint

include("predicates.jl")
include("contrast.jl")
include("training.jl")
include("elimination.jl")
include("workload.jl")

end
