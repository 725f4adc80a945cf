# Runs each entry point once while the package image is built, so that no user waits for it.

constrained(spec) = Any[
    "Constrained",
    spec,
    Any[2, [0, 1], Int32[0], [1.0]],
    [1.0],
    zeros(2, 0),
    zeros(2),
    0.1,
]

"Programs as Python sends them, each with the shapes of its parameters besides `B` and `b`."
const WORKLOAD = Any[
    (
        Any["TermSum", "q", 1, 0, 0, "auto"],
        Dict("A" => (2, 2), "p" => (2,), "C" => (1, 2), "d" => (1,)),
    ),
    (Any["LogSumExp", 1.0, 0, "auto"], Dict("A" => (2, 2))),
    (constrained(Any["TermSum", "q", 0, 0, 0, "auto"]), Dict("A" => (2, 2))),
    (constrained(Any["LogSumExp", 1.0, 0, "auto"]), Dict("A" => (2, 2))),
    (Any["UnrolledDescent", 1, 0.5], Dict("A" => (2, 2), "w" => (2,))),
    (Any["CoordinateCycling", 1, Any[Any[1], Any[2]]], Dict("A" => (2, 2), "Q" => (2, 1))),
    (Any["LinearProgram"], Dict("A" => (2, 2))),
    (Any["QuadraticProgram", "lagrangian"], Dict("A" => (2, 2))),
    (Any["DenseLayer", "relu"], Dict()),
]

function exercise(::Type{T}, layers::Vector, trainers = ["train!", "line_search!"]) where {T}
    arrays(shapes) = Dict{String, Any}(
        name => ones(T, shape)
        for (name, shape) in merge(shapes, Dict("B" => (2, 2), "b" => (2,)))
    )
    specs, params = Any[spec for (spec, _) in layers], Any[arrays(shapes) for (_, shapes) in layers]
    states = Any[
        Dict{String, Any}(
            "params" => arrays(shapes),
            "first" => arrays(shapes),
            "second" => arrays(shapes),
            "starts" => zeros(T, 0, 0),
            "input_scales" => ones(T, 2),
        )
        for (_, shapes) in layers
    ]
    options = Dict{String, Any}(
        "batch_size" => 1,
        "tol" => 0.01,
        "weight_decay" => 0.0,
        "dropout" => 0.0,
        "seed" => 0,
        "seconds" => 1.0,
    )
    Y = ones(T, 2, 1)
    for X in (ones(T, 2, 1), Any[2, [0, 1], Int32[0], T[1]])
        result = Calls.solve(specs, params, X, 0.01, 5, Any[Y for _ in layers])
        Calls.solve(specs, params, X, 0.01, 5, Any[nothing for _ in layers])
        Calls.predict(specs, params, X, 0.01)
        "line_search!" in trainers && Calls.backward(specs, params, X, result[6:end], Y)
        for loss in (Any["cross_entropy", [0], 2, 0.0, T[]], Any["squared_error", Y, T[]])
            for trainer in trainers
                tally = zeros(length(instances(Tally)))
                Calls.train(trainer, specs, states, X, loss, [0], [0.01], tally, options)
            end
            Calls.mean_loss(loss, Y)
        end
    end
    return nothing
end

if precompiling()
    supervise(C_NULL)
    # Also keep the methods of Base that are only reached by dynamic dispatch.
    @static VERSION >= v"1.12" && ccall(:jl_tag_newly_inferred_enable, Cvoid, ())
    for T in (Float32, Float64)
        foreach(layer -> exercise(T, Any[layer]), WORKLOAD)
        exercise(T, WORKLOAD)
        exercise(
            T,
            Any[(Any["Policy", 2, 1.0, 2, 0.1], Dict("A" => (2, 2), "W" => (2, 4), "c" => (4,)))],
            ["train!"],
        )
        # Only a team of several threads calls these by their own types.
        for kernel in (gather_chunk!, multiply_item!, reverse_chunk!)
            precompile(kernel, (Layer{T}, Int, Int))
        end
        for kernel in (advance_chunk!, learn_chunk!, update_item!)
            precompile(kernel, (Learner{T}, Int, Int))
        end
        precompile(solve_block!, (Solving{T}, Int, Int))
        precompile(add_panel!, (PanelSums{T}, Int, Int))
    end
    wait(enlist(with_team(identity, 1), 1))
    @static VERSION >= v"1.12" && ccall(:jl_tag_newly_inferred_disable, Cvoid, ())
end
