# What a program, an energy and a solver each have to provide.

# The standard library's TOML would be a new dependency, which users' manifests do not list.
const DEFAULTS = let path = joinpath(@__DIR__, "programs", "defaults.toml")
    include_dependency(path)
    deepcopy(Base.parsed_toml(path))
end

"An entry of `programs/defaults.toml`, which Python reads too."
default(table::String, name::String) = (DEFAULTS[table]::Dict{String, Any})[name]

"""
A family of optimization programs. It deals with one sample at a time: with the offsets `z` of its
terms, and with its other parameters. Where these come from is the layer's concern.

A smooth, strongly convex program defines `energy(program, workspace)` and is solved by Newton's
method. Any other defines `solver(program, workspace)`.
"""
abstract type Program end

"The number of hidden variables, which follow the outputs in `y`."
hidden(::Program) = 0

"The length of `y`."
variables(::Program, params) = size(params[:A], 2)

"The size of each parameter, for `n` variables."
shapes(::Program, inputs::Int, n::Int, terms::Int) = affine_shapes(inputs, n, terms)

"The sizes in `A y + B x + b`."
affine_shapes(inputs::Int, n::Int, terms::Int) = (A = (terms, n), B = (terms, inputs), b = (terms,))

"The instances of a family that set-up compiles, on two outputs."
examples(::Type{P}) where {P <: Program} = applicable(P) ? Program[P()] : Program[]

"The number of leading terms that do not see the input."
blind_terms(::Program) = 0

"Set the entries that the program fixes to zero, in a parameter or in its gradient."
mask!(::Program, name::Symbol, array::Matrix) = array

"Whether training must keep the parameter positive."
is_positive(::Program, name::Symbol) = false

"""
A parameter with padded columns, and the sum of its gradients. A vector is one column. The outer
products in `later` are not yet in the sum: the layer adds them together at the end of a chunk of
samples.
"""
struct Parameter{T}
    value::Matrix{T}
    gradient::Matrix{T}
    later::Outers{T}
end

function Parameter(value::Matrix{T}, gradient::Matrix{T}) where {T}
    return Parameter(value, gradient, Outers(zeros(T, 0, 0)))
end

function subtract_outers!(parameter::Parameter, w, u, v, y)
    return subtract_outers!(parameter.gradient, parameter.later, w, u, v, y)
end

"""
What one thread needs to solve one sample after another. `z` and `dz` are padded. `y` holds the
starting point and then the solution, `dy` its cotangent, and `saved` what the reverse pass needs,
in the `parts` that the solver has reserved.
"""
struct Workspace{T}
    parameters::Dict{Symbol, Parameter{T}}
    terms::Int
    z::Vector{T}
    dz::Vector{T}
    y::Vector{T}
    dy::Vector{T}
    saved::Vector{T}
    parts::Vector{Pair{Symbol, Int}}
end

function Workspace(parameters::Dict{Symbol, Parameter{T}}, terms::Int, variables::Int) where {T}
    z, y = zeros(T, padded(T, terms)), zeros(T, variables)
    return Workspace{T}(parameters, terms, z, copy(z), y, copy(y), T[], [])
end

"Make room for `count` more entries in `workspace.saved`, under `name`."
function reserve!(workspace::Workspace{T}, name::Symbol, count::Int) where {T}
    push!(workspace.parts, name => count)
    return append!(workspace.saved, zeros(T, count))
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

- `minimise!(solver, workspace, stopping)`: move `workspace.y`, and return an `Outcome`.
- `adjoint!(solver, workspace, training)`: pull `workspace.dy` back into `dz` and the gradients, and
  return whether that succeeded. In `training`, `minimise!` has just run on this sample, and a rough
  result will do.
"""
abstract type Solver{T} end

"""
A solver may take up to `group_size` samples at once. Sample `k` then has the solver and the
workspace that `member` gives. Once all are loaded, `minimise_together!` runs before each one's
`minimise!`, and `adjoint_together!` before each one's `adjoint!`.
"""
group_size(::Solver) = 1
member(solver::Solver, workspace::Workspace, ::Int) = solver, workspace
minimise_together!(::Solver, count::Int, stopping) = nothing
adjoint_together!(::Solver, count::Int, training::Bool) = nothing

"Called after the parameters change, for an energy or solver that keeps values derived from them."
refresh!(::Union{Energy, Solver}) = nothing

"Why a solver stopped. `DEGENERATE` is a true minimiser at which the derivative is not unique."
@enum Status::UInt8 CONVERGED MAX_ITER STALLED NON_FINITE DEGENERATE COMPLETED INFEASIBLE UNBOUNDED

is_converged(status::Status) = status in (CONVERGED, DEGENERATE, COMPLETED)

"A solver stops once its error bound is at most `tol`, or after `max_iter` iterations."
struct Stopping{T}
    tol::T
    max_iter::Int
end

default_tolerance(::Type{T}) where {T <: Float} = T(DEFAULT_TOLERANCES[1 + (T === Float64)])
const DEFAULT_TOLERANCES = map(name -> default("solve", "tol")[name], ("float32", "float64"))
const DEFAULT_MAX_ITER = default("solve", "max_iter")

"How one sample's solve ended. `error_bound` bounds the distance from `y` to the minimiser."
struct Outcome{T}
    objective::T
    iterations::Int
    status::Status
    error_bound::T
end

"Whether no point of the sample's region was found, so that its outputs are NaN."
has_no_point(status::Status, objective::Real) = isnan(objective) && status in (INFEASIBLE, STALLED)
has_no_point(outcome::Outcome) = has_no_point(outcome.status, outcome.objective)

"The outcome of a solver that takes a fixed number of steps."
function completed(objective::T, y::Vector{T}, steps::Int) where {T}
    status = isfinite(objective) && all(isfinite, y) ? COMPLETED : NON_FINITE
    return Outcome{T}(objective, steps, status, Inf)
end
