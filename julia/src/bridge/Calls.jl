"""
The entry points for Python. Each takes one dictionary, its request, and everything in it is named.

An object arrives as a dictionary of its fields, with the name of its type under `"kind"`. A request
has `"layers"`, each with its `"program"`, its `"params"`, and whatever else the call needs of it.

A call whose argument types are unknown goes through `invokelatest`, here and in the code below it. Code
inferred for unknown types is invalidated by PythonCall.jl, and would compile again in every process.
"""
module Calls

using LinearAlgebra: Transpose
using ..OptProg:
    OptProg,
    Inputs,
    LayerState,
    Limits,
    OpenMP,
    Params,
    Prepared,
    PreparedFlux,
    PreparedProgram,
    PreparedQuadratic,
    PreparedStack,
    Program,
    QuadraticBatch,
    QuadraticData,
    RelativeErrors,
    RowLimits,
    Rows,
    Shared,
    Solution,
    Status,
    Tally,
    TrainingOptions,
    is_finite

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

"The code of each status in the results of `solve`."
statuses() = Named(string(status) => Int(status) for status in instances(Status))

function flux_params(request::Named)
    sizes = request["inputs"]::Int, request["outputs"]::Int
    return invokelatest(OptProg.flux_params, program(request), sizes..., request["seed"])
end

layers(request::Named) = Named[layer::Named for layer in request["layers"]::Vector{Any}]

function row_limits(request::Named, key::String)
    fields = get(request, key, nothing)
    fields === nothing && return RowLimits()
    own(name::Symbol) = get(() -> zeros(0, 0), fields::Named, String(name))::Matrix{Float64}
    return RowLimits(map(own, fieldnames(RowLimits))...)
end

"Call `action(request, rows)` in the precision of the inputs."
function on_rows(action, request::Named)
    rows = invokelatest(Rows, invokelatest(inputs, request["x"]), row_limits(request, "limits"))
    return on_threads(() -> invokelatest(action, request, rows), request)
end

"Call `action` on the threads of the request's `\"openmp\"`, if it has that."
function on_threads(action::F, request::Named) where {F}
    lent = get(request, "openmp", nothing)
    openmp = lent === nothing ?
        OpenMP(C_NULL, 0) :
        OpenMP(Ptr{Cvoid}((lent::Named)["launch"]::Int), (lent::Named)["threads"]::Int)
    return OptProg.lending(action, openmp)
end

"""
A layer's `"start"` is `nothing`, starting points, or with `"resume"` the state of an earlier
solution. Its `"state"` is filled, as a `Keep`. With `"check"`, values that are not valid give `nothing`.
"""
solve(request::Named) = on_rows(solve, request)

function solve(request::Named, rows::Rows{T}) where {T}
    limits, check = Limits{T}(request["tol"]::Float64, request["max_iter"]::Int),
        request["check"]::Bool
    starts = Any[layer["start"] for layer in layers(request)]
    top = Ref{Any}()
    solution = with_prepared(request, T) do prepared
        each = invokelatest(parts, prepared)::Vector{Prepared{T}}
        top[] = getfield(last(each), :program)
        check &&
            !(is_finite(rows.x::Matrix{T}) && all(has_valid_parameters, each)) &&
            return nothing
        for index in (request["resume"]::Bool ? eachindex(each) : Base.OneTo(0))
            n = invokelatest(OptProg.variable_count, each[index], rows)::Int
            starts[index] = (starts[index]::Matrix{T})[1:min(n, end), :]
        end
        keep = whole(states(T, request))
        found = invokelatest(OptProg.solve_rows, prepared, rows, limits, whole(starts), keep)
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
has_finite_weights(layer::PreparedFlux) = layer.shared.B === nothing ||
    is_finite(parent(layer.shared.B))

"Where each part of each layer's state lies, as Python's `[start, stop]`."
state_parts(request::Named) = on_rows(state_parts, request)

function state_parts(request::Named, rows::Rows{T}) where {T}
    return with_prepared(request, T) do prepared
        found, below = Any[], rows
        for layer in parts(prepared)
            ranges, stop = Named(), 0
            for (name, count) in invokelatest(OptProg.state_parts, layer, below)::Vector{Pair{
                    Symbol,
                    Int,
                }}
                ranges[String(name)] = Any[stop, stop += count]
            end
            push!(found, ranges)
            below = Rows(zeros(T, invokelatest(OptProg.output_count, layer, below)::Int, 0))
        end
        found
    end
end

"""
Fill each layer's `"gradients"`, and `"dx"` and `"d_limits"` unless they are `nothing`. Returns which
rows failed.
"""
pullback(request::Named) = on_rows(pullback, request)

function pullback(request::Named, rows::Rows{T}) where {T}
    dx, all = request["dx"], layers(request)
    d_shared = whole(Shared{T}[shared(T, layer, "gradients") for layer in all])
    d_inputs = dx === nothing ? Rows{T}() : Rows(dx::Matrix{T})
    d_rows = OptProg.with_limits(d_inputs, row_limits(request, "d_limits"))
    saved, dY = states(T, request), request["dy"]::Matrix{T}
    return with_prepared(request, T) do prepared
        invokelatest(OptProg.pullback!, d_shared, d_rows, prepared, rows, saved, dY)
    end
end

function mean_loss(request::Named)
    return first(
        invokelatest(OptProg.mean_loss, build(request["loss"]::Named), request["y"])::Tuple,
    )
end

"""
`"trainer"` names `train!` or a function like it, and `"order"` counts from zero. `"tally"` has a
vector of one entry for each field of `Tally`, which is updated even if the call is interrupted.
"""
train(request::Named) = on_rows(train, request)

function train(request::Named, rows::Rows{T}) where {T}
    cells, tally, all = request["tally"]::Named, Tally(), layers(request)
    cell(name::Symbol) = cells[String(name)]::Vector{Float64}
    foreach(name -> invokelatest(setproperty!, tally, name, cell(name)[1]), fieldnames(Tally))
    try
        return invokelatest(
            getfield(OptProg, Symbol(request["trainer"]::String)),
            Program[program(layer) for layer in all],
            LayerState{T}[
                layer_state(T, layer, layer === last(all) ? rows.limits : RowLimits())
                for layer in all
            ],
            rows.x,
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

function layer_state(::Type{T}, layer::Named, limits::RowLimits) where {T}
    return LayerState{T}(
        params(T, layer["params"]::Named),
        params(T, layer["first"]::Named),
        params(T, layer["second"]::Named),
        layer["starts"]::Matrix{T},
        layer["input_scales"]::Vector{T},
        limits,
    )
end

end
