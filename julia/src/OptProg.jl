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

# A new energy, program or constraint block needs no line here: its file exports its name.
function include_folder(folder::String)
    include_dependency(folder)
    files = readdir(joinpath(@__DIR__, folder); join = true)
    return foreach(include, filter(endswith(".jl"), files))
end

"The types that the package has defined so far under `parent`, abstract ones included."
function subtypes_of(parent::Type)
    found = Any[]
    for name in names(OptProg; all = true)
        type = isdefined(OptProg, name) ? getglobal(OptProg, name) : nothing
        type isa Type && type <: parent && push!(found, type)
    end
    return found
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
include("kernels/hybrid_rows.jl")
include("kernels/batches.jl")
include("kernels/packing.jl")
include("kernels/panels.jl")

include("interface.jl")
include("solvers/tolerances.jl")
include("solvers/driver.jl")
include("kkt/metric.jl")
include_folder("energies")

include("kkt/deflation.jl")
include("kkt/hessian.jl")
include("solvers/quasi_newton.jl")
include("solvers/newton.jl")
include("solvers/many_variables.jl")
include("solvers/elementwise.jl")

include("constraints/precision.jl")
include("constraints/feasible_set.jl")
include("constraints/region.jl")
include("solvers/active_set.jl")
include("solvers/dependent_sides.jl")
include("constraints/centre.jl")
include("constraints/relaxation.jl")
include("constraints/rounding.jl")
include("kkt/equations.jl")
include("kkt/opaque_energy.jl")
include("kkt/schur.jl")
include("kkt/null_space.jl")
include("kkt/reduced.jl")
include("constraints/block.jl")
include_folder("constraints/blocks")
include("solvers/constrained.jl")
include("solvers/interior_point.jl")
include("solvers/sequential_qp.jl")
include("solvers/error_bound.jl")
include("solvers/adjoint.jl")
include("solvers/box.jl")

include("products/region.jl")
include("products/restoration.jl")
include("products/solver.jl")
include("products/steps.jl")
include("products/rounding.jl")
include("products/adjoint.jl")

include("piecewise/planes.jl")
include("piecewise/dual_simplex.jl")
include("piecewise/dual_projection.jl")
include_folder("unrolled")

include_folder("programs")

include("layers/data.jl")
include("layers/affine.jl")
include("layers/layer.jl")
include("layers/prepare.jl")
include("layers/solve.jl")
include("layers/pullback.jl")
include("layers/stack.jl")
include("layers/flux.jl")

include("cones/block.jl")
include("cones/linear.jl")
include("cones/second_order.jl")
include("cones/exponential_geometry.jl")
include("cones/exponential.jl")
include("conic/program.jl")
include("conic/scaling.jl")
include("kkt/conic.jl")
include("kkt/refinement.jl")
include("kkt/normal_equations.jl")
include("kkt/sparse_ldl.jl")
include("conic/embedding.jl")
include("conic/polish.jl")

include("stated/stored_matrices.jl")
include("stated/program.jl")
include("stated/components.jl")
include("stated/equilibration.jl")
include("stated/scaling.jl")
include("stated/candidate.jl")
include("stated/certificate.jl")
include("stated/workspace.jl")
include("stated/bound_errors.jl")
include("stated/fast_paths.jl")
include("stated/crossover.jl")
include("stated/smoothing.jl")
include("stated/solve.jl")
include("stated/batch.jl")
include("stated/pullback.jl")
include("conic/solver.jl")
include("conic/certificate.jl")
include("conic/refutation.jl")
include("conic/solve.jl")
include("conic/rounding.jl")
include("conic/results.jl")
include("stated/routes.jl")
include("stated/solve_qp.jl")

include("training/losses.jl")
include("training/adam.jl")
include("training/signs.jl")
include("training/panel_adam.jl")
include("training/factored_adam.jl")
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
precompile(Calls.settle_heap, ())
precompile(with_lent_threads, (Any, ThreadPool))
precompile(visit, (Ptr{Cvoid},))
wait(enlist(with_pool(identity, 1), 1))

end
