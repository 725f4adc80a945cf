# What a program, an energy and a solver each have to provide.

"""
A family of optimization programs. The input enters only through `z = B x + b`, which the layer
computes, so a program deals with `z` and with its other parameters.

A smooth, strongly convex program defines `energy(program, workspace)` and is solved by Newton's
method. Any other defines `solver(program, workspace)`.
"""
abstract type Program end

"The number of hidden variables, which follow the outputs in `y`."
hidden(::Program) = 0

"The length of `y`."
variables(::Program, params) = size(params[:A], 2)

"The number of leading terms that do not see the input."
blind_terms(::Program) = 0

"Set the entries that the program fixes to zero, in a parameter or in its gradient."
mask!(::Program, name::Symbol, array::Matrix) = array

"Whether training must keep the parameter positive."
is_positive(::Program, name::Symbol) = false

"A parameter with padded columns, and the sum of its gradients. A vector is one column."
struct Parameter{T}
    value::Matrix{T}
    gradient::Matrix{T}
end

"""
What one thread needs to solve one row after another. `z` and `dz` are padded. `y` holds the
starting point and then the solution, `dy` its cotangent, and `saved` what the reverse pass needs.
"""
struct Workspace{T}
    parameters::Dict{Symbol, Parameter{T}}
    terms::Int
    z::Vector{T}
    dz::Vector{T}
    y::Vector{T}
    dy::Vector{T}
    saved::Vector{T}
end

function Workspace(parameters::Dict{Symbol, Parameter{T}}, terms::Int, variables::Int) where {T}
    z, y = zeros(T, padded(T, terms)), zeros(T, variables)
    return Workspace{T}(parameters, terms, z, copy(z), y, copy(y), T[])
end

"The parameter `name`, once it is known to have the given size."
function parameter(workspace::Workspace{T}, name::Symbol, rows::Int, columns::Int = 1) where {T}
    haskey(workspace.parameters, name) || throw(ArgumentError("the parameter $name is missing"))
    found = workspace.parameters[name]
    size(found.value) == (padded(T, rows), columns) ||
        throw(DimensionMismatch("the parameter $name must be $rows × $columns"))
    return found
end

"""
A function `f(z, y)` with `z` in its workspace. Each energy defines:

- `evaluate!(g, energy, y)`: return `f` and write `∇f` to `g`. The others refer to this point.
- `hessian!(H, energy)`: write the lower triangle of `∇²f`.
- `hessian_product!(out, energy, u)`: write `∇²f u`.
- `pullback!(energy, y, u)`: subtract the derivative of `u'∇f` from `dz` and from the gradient of
  each parameter.
"""
abstract type Energy{T} end

"The energy's modulus `μ` of strong convexity."
convexity(::Energy{T}) where {T} = one(T)

"""
A way to move `y`, with its adjoint. Each solver defines:

- `minimise!(solver, workspace, limits)`: move `workspace.y`, and return an `Outcome`.
- `adjoint!(solver, workspace, fresh)`: pull `workspace.dy` back into `dz` and the gradients, and
  return whether that succeeded. `fresh` says that `minimise!` has just run on this row in training.
"""
abstract type Solver{T} end

"Called after the parameters change, for an energy or solver that keeps values derived from them."
refresh!(::Union{Energy, Solver}) = nothing

"Why a solver stopped. `DEGENERATE` is a true minimiser at which the derivative is not unique."
@enum Status::UInt8 CONVERGED MAX_ITER STALLED NON_FINITE DEGENERATE COMPLETED

is_converged(status::Status) = status in (CONVERGED, DEGENERATE, COMPLETED)

struct Limits{T}
    tol::T
    max_iter::Int
end

default_tolerance(::Type{Float32}) = 1.0f-3
default_tolerance(::Type{Float64}) = 1.0e-8
const DEFAULT_MAX_ITER = 200

struct Outcome{T}
    objective::T
    iterations::Int
    status::Status
    error_bound::T
end

"The outcome of a solver that takes a fixed number of steps."
function completed(objective::T, y::Vector{T}, steps::Int) where {T}
    status = isfinite(objective) && all(isfinite, y) ? COMPLETED : NON_FINITE
    return Outcome{T}(objective, steps, status, Inf)
end
