"""
Models that predict by solving an optimization program, `F(x) = argmin_y f(x, y)`, and learn by
differentiating the solution.
"""
module OptProg

using Base.Cartesian: @nexprs, @nif, @ntuple
using LinearAlgebra
using Random

export ProgramLayer, Stack
export backward, converged, layer_params, multipliers, solve, solve_qp

# A new energy or program needs no line here: its file exports its name.
function include_folder(folder::String)
    include_dependency(folder)
    files = readdir(joinpath(@__DIR__, folder); join = true)
    return foreach(include, filter(endswith(".jl"), files))
end

include("kernels/interrupts.jl")
include("kernels/vectors.jl")
include("kernels/columns.jl")
include("kernels/elementary.jl")
include("kernels/products.jl")
include("kernels/tiles.jl")
include("kernels/cholesky.jl")
include("kernels/basis.jl")
include("kernels/thread_pool.jl")
include("kernels/openmp.jl")
include("kernels/sparse_rows.jl")
include("kernels/batches.jl")
include("kernels/packing.jl")
include("kernels/panels.jl")

include("interface.jl")
include_folder("energies")
include("constraints/precision.jl")
include("constraints/feasible_set.jl")
include("constraints/region.jl")

include("solvers/deflation.jl")
include("solvers/linear_systems.jl")
include("solvers/secants.jl")
include("solvers/newton.jl")
include("solvers/many_variables.jl")
include("solvers/nearest.jl")
include("solvers/reconcile.jl")
include("solvers/centre.jl")
include("solvers/saddle.jl")
include("solvers/constrained.jl")
include("solvers/barrier.jl")
include("solvers/exact.jl")
include("unrolled/descent.jl")
include("unrolled/cycling.jl")
include("solvers/elementwise.jl")
include("solvers/active_set.jl")
include("solvers/dual_simplex.jl")
include("solvers/dual_projection.jl")
include("unrolled/rollout.jl")

include_folder("programs")

include("layers/data.jl")
include("layers/affine.jl")
include("layers/layer.jl")
include("layers/prepare.jl")
include("layers/solve.jl")
include("layers/pullback.jl")
include("layers/stack.jl")
include("layers/flux.jl")

include("quadratic/stated.jl")
include("quadratic/objective.jl")
include("quadratic/links.jl")
include("quadratic/units.jl")
include("quadratic/face.jl")
include("quadratic/reduction.jl")
include("quadratic/certificate.jl")
include("quadratic/componentwise.jl")
include("quadratic/guesses.jl")
include("quadratic/search.jl")
include("quadratic/loading.jl")
include("quadratic/limit_errors.jl")
include("quadratic/smoothing.jl")
include("quadratic/row.jl")
include("quadratic/batch.jl")
include("quadratic/solve_qp.jl")

include("training/losses.jl")
include("training/adam.jl")
include("training/panel_adam.jl")
include("training/lazy_adam.jl")
include("training/tally.jl")
include("training/learner.jl")
include("training/loop.jl")
include("training/line_search.jl")
include("training/reinforce.jl")

include("bridge/Calls.jl")

include("linear/Linear.jl")
include("logic/Logic.jl")
include("bridge/Workloads.jl")

# What all parts of `Workloads` share.
precompile(supervise, (Ptr{Cvoid},))
precompile(Calls.statuses, ())
precompile(with_lent_threads, (Any, Team))
precompile(visit, (Ptr{Cvoid},))
wait(enlist(with_team(identity, 1), 1))

end
