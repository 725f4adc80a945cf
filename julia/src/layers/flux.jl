# Where the Flux extension joins the layers: Flux's programs as ours, and ours as Flux's layers.

"Automatic differentiation keeps nothing from one call to the next."
mutable struct PreparedFlux{T} <: Prepared{T}
    const program::Union{FluxProgram, WithFlux}
    shared::Shared{T}
end

function prepare(program::Union{FluxProgram, WithFlux}, shared, ::Type{T}) where {T}
    @nospecialize shared
    return PreparedFlux{T}(program, Shared{T}(shared))
end

reload!(prepared::PreparedFlux, shared::Shared) = prepared.shared = shared

function flux_inputs(samples::Samples{T}) where {T}
    samples.x !== nothing && isempty(samples.parameters) && isempty(samples.constraints) ||
        throw(ArgumentError("the only sample data of a Flux program is x"))
    return samples.x::Inputs{T}
end

function solve_samples(prepared::PreparedFlux{T}, samples::Samples{T}, stopping, y0, keep) where {T}
    @nospecialize y0 keep
    arguments = prepared.program, as_params(T, named(prepared.shared)), flux_inputs(samples)
    keep isa Bool && return invokelatest(flux_solve, arguments..., stopping, y0, keep)::Solution{T}
    solution = invokelatest(flux_solve, arguments..., stopping, y0, !isempty(keep))::Solution{T}
    keep .= only(solution.states)
    return solution
end

function pullback!(
    d_shared::Shared{T},
    d_samples::Samples{T},
    prepared::PreparedFlux{T},
    samples::Samples{T},
    states::Vector{Matrix{T}},
    dY::Matrix{T},
) where {T}
    arguments = prepared.program, as_params(T, named(prepared.shared)), flux_inputs(samples)
    grads, dX, failed = invokelatest(flux_pullback, arguments..., only(states), dY)
    for (name, array) in named(d_shared)
        invokelatest(copyto!, array, grads[name])
    end
    d_samples.x === nothing || copyto!(d_samples.x::Matrix{T}, dX::Matrix{T})
    return failed::Vector{Bool}
end

function variable_count(prepared::PreparedFlux, ::Samples)
    return variables(prepared.program, prepared.shared.parameters)::Int
end

state_parts(prepared::PreparedFlux, data::Samples) = [:variables => variable_count(prepared, data)]

flux_solve(arguments...) = error("this program needs `using Flux`")
flux_pullback(arguments...) = flux_solve()

"""
    ProgramLayer(program, inputs => outputs; terms, rng, tol)
    ProgramLayer(program, params; tol)

A Flux layer that solves `program` for each column of its input. It needs `using Flux`.

The first form draws Float32 parameters, with `terms` rows in `A` and `B`. The second starts from
`params`, and turns a `Stack` into a `Chain`. Parameters that must stay positive are trained as
logarithms, in `logs`, and the others are in `free`. `layer_params(layer)` joins them again.
"""
struct ProgramLayer{Free <: NamedTuple, Logs <: NamedTuple}
    program::Program
    free::Free
    logs::Logs
    tol::Union{Nothing, Float64}
end

"""
    layer_params(layer::ProgramLayer) -> NamedTuple

The parameters of `layer`, as `solve` and `backward` take them.
"""
layer_params(layer::ProgramLayer) = merge(layer.free, map(array -> exp.(array), layer.logs))
