"""
Models that predict by solving an optimization program, `F(x) = argmin_y f(x, y)`, and learn by
differentiating the solution.
"""
module OptProg

using Base.Cartesian: @nexprs, @nif, @ntuple
using LinearAlgebra
using Random

export CoordinateCycling, DenseLayer, LogSumExp, Stack, TermSum, UnrolledDescent
export FluxProgram, LinearProgram, ProgramLayer, QuadraticProgram
export backward, converged, layer_params, solve

# Precompiling the entry points takes most of the set-up time. Developers can turn it off.
const PRECOMPILE = get(ENV, "OPTPROG_PRECOMPILE", "yes") != "no"

# `true` while a workload should run so that its methods land in the package image.
precompiling() = PRECOMPILE && ccall(:jl_generating_output, Cint, ()) == 1

include("kernels/interrupts.jl")
include("kernels/vectors.jl")
include("kernels/elementary.jl")
include("kernels/products.jl")
include("kernels/cholesky.jl")
include("kernels/team.jl")
include("kernels/batches.jl")
include("kernels/panels.jl")

include("interface.jl")
# A new energy needs no line here.
include_dependency("energies")
foreach(include, filter(endswith(".jl"), readdir(joinpath(@__DIR__, "energies"); join = true)))
include("solvers/linear_systems.jl")
include("solvers/newton.jl")
include("solvers/barrier_hessian.jl")
include("solvers/barrier.jl")
include("solvers/descent.jl")
include("solvers/cycling.jl")
include("solvers/dense.jl")
include("solvers/active_set.jl")
include("solvers/dual_simplex.jl")
include("solvers/dual_projection.jl")

include("layer.jl")
include("solve.jl")
include("stack.jl")
include("losses.jl")
include("adam.jl")
include("training.jl")
include("line_search.jl")
include("policy.jl")
include("flux.jl")
include("calls.jl")
include("precompile.jl")

include("linear/Linear.jl")
include("logic/Logic.jl")

end
