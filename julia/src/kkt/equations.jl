"""
    H x + G'ν + gradient = 0,    ν = force + W (G x + drift)

The linearised optimality conditions of a constrained program, and their solution. Every Newton step
and every adjoint under constraints solves these. `H` is the energy's Hessian, `G` the region's
matrix, and `W = diag(curvature) + Σ u u'`, over the vectors `u` in `couplings`.

A constraint's `curvature` is that of its barrier. It is 0 where the constraint is inactive, and
`Inf` where it is active, which means `Gᵢ x + driftᵢ = 0`. `drift` is what the step must take out of
the constraints' values. The solution is `x`, `ν` and `change = G x + drift`. `gradient` and `x` are
padded.
"""
Base.@kwdef mutable struct KKT
    const gradient::Vector{Float64}
    const curvature::Vector{Float64}
    const couplings::Vector{Vector{Float64}} = Vector{Float64}[]
    const force::Vector{Float64} = zero(curvature)
    const drift::Vector{Float64} = zero(curvature)
    const x::Vector{Float64} = zero(gradient)
    const ν::Vector{Float64} = zero(curvature)
    const change::Vector{Float64} = zero(curvature)
    accuracy::Float64 = 0 # the relative residual at which an iterative method stops
end

function KKT(region::Region)
    gradient = zeros(padded(Float64, variables(region)))
    return KKT(; gradient, curvature = zeros(length(region)))
end

"Set `W` to zero."
function clear_curvature!(kkt::KKT)
    fill!(kkt.curvature, 0)
    empty!(kkt.couplings)
    return kkt
end

"""
A way to solve the `KKT` equations. Each defines two methods, which return whether they succeeded:

- `factorise!(system, kkt)` does the work that depends only on `H`, `G` and `W`.
- `solve_kkt!(kkt, system)` then finds the solution for the present right-hand side.

| system | needs | used by |
|---|---|---|
| `SchurComplement` | `H + G'W G` definite | the learned programs, and `solve_qp` with smoothing |
| `NullSpace` | each curvature 0 or `Inf`, and no force or drift | `solve_qp`, even if `H` is singular |
| `ReducedProgram` | the same, and `H` definite where the equalities hold | `solve_qp`, for shared matrices |
"""
abstract type KKTSystem end
