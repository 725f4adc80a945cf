"""
The entry points for Python. Each takes one dictionary, its request, and everything in it is named.

An object arrives as a dictionary of its fields, with the name of its type under `"kind"`. A request
has `"layers"`, each with its `"program"`, its `"params"`, and whatever else the call needs of it.

A call whose argument types are unknown goes through `invokelatest`, here and in the code below it.
Code inferred for unknown types is invalidated by PythonCall.jl, and would compile again in every
process.
"""
module Calls

using LinearAlgebra: Transpose
using ..OptProg: OptProg, Inputs, OpenMP, Params, Program, Solution, Status, Stopping, is_finite
using ..OptProg: ConstraintData, InputBasis, LayerState, Samples, Shared, SignRule, Tally
using ..OptProg: Prepared, PreparedFlux, PreparedProgram, PreparedStack
using ..OptProg: PreparedQuadratic, QuadraticData, RelativeErrors

const Named = Dict{String, Any}

include("objects.jl")
include("cache.jl")
include("quadratic.jl")

"Add the definitions in a user's file to the package."
function include_file(path::String)
    Base.include(OptProg, path)
    empty!(KEPT)
    return nothing
end

"""
Julia's first collections mark all that it has loaded: once while that is young, and again after the
full sweep that its ageing sets off. Each takes a hundred times as long as the later ones. A first
call adds to the tables of methods, with a smaller effect. Collecting now keeps those pauses out of
the solves.
"""
function settle_heap()
    foreach(_ -> GC.gc(false), 1:6)
    return nothing
end

"The code of each status in the results of `solve`."
statuses() = Named(string(status) => Int(status) for status in instances(Status))

function flux_params(request::Named)
    sizes = request["inputs"]::Int, request["outputs"]::Int
    return invokelatest(OptProg.flux_params, program(request), sizes..., request["seed"])
end

layers(request::Named) = Named[layer::Named for layer in request["layers"]::Vector{Any}]

function constraint_data(request::Named, key::String)
    fields = get(request, key, nothing)
    fields === nothing && return ConstraintData()
    own(name::Symbol) = get(() -> zeros(0, 0), fields::Named, String(name))::Matrix{Float64}
    return ConstraintData(map(own, fieldnames(ConstraintData))...)
end

"Call `action(request, samples)` in the precision of the inputs."
function on_samples(action, request::Named)
    x = invokelatest(inputs, request["x"])
    samples = invokelatest(Samples, x, constraint_data(request, "constraints"))
    return on_threads(() -> invokelatest(action, request, samples), request)
end

"Call `action` on the threads of the request's `\"openmp\"`, if it has that."
function on_threads(action::F, request::Named) where {F}
    lent = get(request, "openmp", nothing)::Union{Nothing, Named}
    lent === nothing && return OptProg.lending(action, OpenMP(C_NULL, 0))
    return OptProg.lending(action, OpenMP(Ptr{Cvoid}(lent["launch"]::Int), lent["threads"]::Int))
end

"""
A layer's `"start"` is `nothing`, starting points, or with `"resume"` the state of an earlier
solution. Its `"state"` is filled, as a `Keep`. With `"check"`, values that are not valid give
`nothing`.
"""
solve(request::Named) = on_samples(solve, request)

function solve(request::Named, samples::Samples{T}) where {T}
    stopping = Stopping{T}(request["tol"]::Float64, request["max_iter"]::Int)
    check = request["check"]::Bool
    starts = Any[layer["start"] for layer in layers(request)]
    top = Ref{Any}()
    solution = with_prepared(request, T) do prepared
        each = invokelatest(parts, prepared)::Vector{Prepared{T}}
        top[] = getfield(last(each), :program)
        if check && !(is_finite(samples.x::Matrix{T}) && all(has_valid_parameters, each))
            return nothing
        end
        for index in (request["resume"]::Bool ? eachindex(each) : Base.OneTo(0))
            n = invokelatest(OptProg.variable_count, each[index], samples)::Int
            starts[index] = (starts[index]::Matrix{T})[1:min(n, end), :]
        end
        keep = whole(states(T, request))
        y0 = whole(starts)
        found = invokelatest(OptProg.solve_samples, prepared, samples, stopping, y0, keep)
        check && !all(has_finite_weights, each) ? nothing : found
    end::Union{Nothing, Solution{T}}
    solution === nothing && return nothing
    return Named(
        "y" => solution.y,
        "objective" => solution.objective,
        "iterations" => solution.iterations,
        "status" => map(UInt8, solution.status),
        "error_bound" => solution.error_bound,
        "multipliers" => invokelatest(OptProg.multipliers, top[], solution),
    )
end

function states(::Type{T}, request::Named) where {T}
    return Matrix{T}[layer["state"]::Matrix{T} for layer in layers(request)]
end

"Whether all parameters but `B` are finite, and no positive one is below zero."
function has_valid_parameters(layer::Prepared{T}) where {T}
    @nospecialize layer
    for (name, array) in (getfield(layer, :shared)::Shared{T}).parameters
        positive = invokelatest(OptProg.is_positive, getfield(layer, :program), name)::Bool
        invokelatest(is_finite, array, positive ? zero(T) : -floatmax(T))::Bool || return false
    end
    return true
end

"This costs nothing after a solve that has packed `B`."
has_finite_weights(layer::PreparedProgram) = layer.weights === nothing || is_finite(layer.weights)
has_finite_weights((; shared)::PreparedFlux) = shared.B === nothing || is_finite(parent(shared.B))

"Where each part of each layer's state lies, as Python's `[start, stop]`."
state_parts(request::Named) = on_samples(state_parts, request)

function state_parts(request::Named, samples::Samples{T}) where {T}
    return with_prepared(request, T) do prepared
        found = Any[]
        below = samples
        for layer in parts(prepared)
            sizes = invokelatest(OptProg.state_parts, layer, below)::Vector{Pair{Symbol, Int}}
            ranges = Named()
            stop = 0
            for (name, count) in sizes
                ranges[String(name)] = Any[stop, stop += count]
            end
            push!(found, ranges)
            below = Samples(zeros(T, invokelatest(OptProg.output_count, layer, below)::Int, 0))
        end
        found
    end
end

"""
Fill each layer's `"gradients"`, and `"dx"` and `"d_constraints"` unless they are `nothing`. Returns
which samples failed.
"""
pullback(request::Named) = on_samples(pullback, request)

function pullback(request::Named, samples::Samples{T}) where {T}
    d_shared = whole(Shared{T}[shared(T, layer, "gradients") for layer in layers(request)])
    dx = request["dx"]
    d_inputs = dx === nothing ? Samples{T}() : Samples(dx::Matrix{T})
    d_samples = OptProg.with_constraints(d_inputs, constraint_data(request, "d_constraints"))
    saved, dY = states(T, request), request["dy"]::Matrix{T}
    return with_prepared(request, T) do prepared
        invokelatest(OptProg.pullback!, d_shared, d_samples, prepared, samples, saved, dY)
    end
end

function mean_loss(request::Named)
    loss = build(request["loss"]::Named)
    return first(invokelatest(OptProg.mean_loss, loss, request["y"])::Tuple)
end

"""
`"trainer"` names `train!` or a function like it, and `"order"` counts from zero. `"tally"` has a
vector of one entry for each field of `Tally`, which is updated even if the call is interrupted.
"""
train(request::Named) = on_samples(train, request)

function train(request::Named, samples::Samples{T}) where {T}
    tally = Tally()
    cells = request["tally"]::Named
    cell(name::Symbol) = cells[String(name)]::Vector{Float64}
    foreach(name -> invokelatest(setproperty!, tally, name, cell(name)[1]), fieldnames(Tally))
    all = layers(request)
    constraints(layer::Named) = layer === last(all) ? samples.constraints : ConstraintData()
    try
        return invokelatest(
            getfield(OptProg, Symbol(request["trainer"]::String)),
            Program[program(layer) for layer in all],
            LayerState{T}[layer_state(T, layer, constraints(layer)) for layer in all],
            samples.x,
            build(request["loss"]::Named),
            request["order"]::Vector{Int} .+ 1,
            request["rates"],
            tally,
            build(request["options"]::Named),
        )
    finally
        foreach(name -> cell(name)[1] = getfield(tally, name), fieldnames(Tally))
    end
end

function layer_state(::Type{T}, layer::Named, constraints::ConstraintData) where {T}
    return LayerState{T}(
        params(T, layer["params"]::Named),
        params(T, layer["first"]::Named),
        params(T, layer["second"]::Named),
        layer["starts"]::Matrix{T},
        layer["input_scales"]::Vector{T},
        constraints,
        sign_rule(T, layer["signs"]::Named),
        input_basis(T, get(layer, "basis", nothing)::Union{Nothing, Named}),
    )
end

input_basis(::Type{T}, ::Nothing) where {T} = InputBasis{T}()

function input_basis(::Type{T}, basis::Named) where {T}
    differences = invokelatest(inputs, basis["differences"])::OptProg.SparseRows{T}
    return InputBasis{T}(differences, basis["continues"]::Vector{Bool})
end

function sign_rule(::Type{T}, rule::Named) where {T}
    parameters = params(T, rule["parameters"]::Named)
    return SignRule{T}(parameters, rule["terms"]::Vector{T}, rule["inputs"]::Vector{T})
end

end
