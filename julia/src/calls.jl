"""
The entry points for Python, which take and return plain lists, dictionaries and arrays.

A program arrives as `[name, fields...]`, its parameters as one dictionary for each layer, and
sparse inputs as `[features, offsets, indices, values]`.

A call whose argument types are unknown goes through `invokelatest`, here and in the code below it. Code
inferred for unknown types is invalidated by PythonCall.jl, and would compile again in every process.
"""
module Calls

using ..OptProg:
    OptProg,
    CrossEntropy,
    LayerState,
    Program,
    SparseRows,
    SquaredError,
    Stack,
    TrainingOptions,
    as_params

program(spec::Vector{Any}) = getfield(OptProg, Symbol(spec[1]::String))(spec[2:end]...)::Program

function OptProg.Constrained(spec::Vector{Any}, G::Vector{Any}, fields...)
    return OptProg.Constrained(program(spec), inputs(G), fields...)
end

"Add the definitions in a user's file to the package."
function include_file(path::String)
    Base.include(OptProg, path)
    return nothing
end

flux_params(spec, inputs, outputs, seed) = OptProg.flux_params(program(spec), inputs, outputs, seed)

inputs(X::Matrix) = X
inputs(X::Vector{Any}) = SparseRows(X...)

precision(::OptProg.Inputs{T}) where {T} = T

"One program with its parameters, or a stack with a list of them."
function assemble(specs::Vector{Any}, params::Vector{Any})
    length(specs) == 1 && return program(specs[1]), params[1]
    return Stack(Program[program(spec) for spec in specs]), params
end

"`y0` lists a matrix or `nothing` for each layer."
function solve(specs, params, X, tol, max_iter, y0)
    @nospecialize
    start = length(specs) == 1 ? y0[1] : y0
    result = invokelatest(
        OptProg.solve,
        assemble(specs, params)...,
        inputs(X);
        tol,
        max_iter,
        y0 = start,
    )
    status = map(UInt8, result.status::Vector{OptProg.Status})
    return Any[
        result.y,
        result.objective,
        result.iterations,
        status,
        result.error_bound,
        result.states...,
    ]
end

"Only what a prediction needs: `y`, and the number of rows that did not converge."
function predict(specs, params, X, tol)
    @nospecialize
    result = invokelatest(OptProg.solve, assemble(specs, params)..., inputs(X); tol, keep = false)
    return Any[result.y, count(!OptProg.is_converged, result.status::Vector{OptProg.Status})]
end

function backward(specs, params, X, states, dY)
    @nospecialize
    matrices = invokelatest(convert, Vector{typeof(dY)}, states)
    grads, dX, failed = invokelatest(
        OptProg.reverse_pass,
        assemble(specs, params)...,
        inputs(X),
        matrices,
        dY,
    )
    layers = length(specs) == 1 ? Any[grads] : grads
    named = Any[
        Dict{String, Any}(String(name) => array for (name, array) in layer)
        for layer in layers
    ]
    return Any[named, dX, convert(Vector{UInt8}, failed::Vector{Bool})]
end

"`[\"cross_entropy\", labels, classes, smoothing, weights]` or `[\"squared_error\", targets, weights]`."
function loss(spec::Vector{Any})
    kind = Dict("cross_entropy" => CrossEntropy, "squared_error" => SquaredError)[spec[1]]
    return kind{eltype(spec[end])}(spec[2:end]...)
end

mean_loss(spec, Y) = first(invokelatest(OptProg.mean_loss, loss(spec), Y))

function layer_state(::Type{T}, state::Dict{String, Any}) where {T}
    params, first, second = (as_params(T, state[key]) for key in ("params", "first", "second"))
    return LayerState{T}(
        params,
        first,
        second,
        state["starts"]::Matrix{T},
        state["input_scales"]::Vector{T},
    )
end

layer_states(::Type{T}, states::Vector{Any}) where {T} = LayerState{T}[
    layer_state(T, state)
    for state in states
]

"`trainer` names `train!` or a function like it. `order` counts from zero."
function train(trainer, specs, states, X, loss_spec, order, rates, tally, options)
    @nospecialize
    source = inputs(X)
    T = precision(source)
    settings = TrainingOptions((options[String(name)] for name in fieldnames(TrainingOptions))...)
    layers = invokelatest(layer_states, T, states)
    programs = Program[program(spec) for spec in specs]
    return getfield(OptProg, Symbol(trainer))(
        programs,
        layers,
        source,
        loss(loss_spec),
        order::Vector{Int} .+ 1,
        rates,
        tally,
        settings,
    )
end

end
