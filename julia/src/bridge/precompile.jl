# Runs each entry point once while the package image is built, so that no user waits for it.

"The `examples` of every family, and each smooth one under constraints."
function workload()
    programs = Program[]
    for name in names(@__MODULE__; all = true)
        family = isdefined(@__MODULE__, name) ? getglobal(@__MODULE__, name) : nothing
        family isa DataType && family <: Program && append!(programs, examples(family))
    end
    is_smooth(program) = hasmethod(energy, Tuple{typeof(program), Workspace{Float64}})
    for program in filter(is_smooth, programs)
        push!(programs, Constrained(program, [1.0 0.0]; upper = 1, varying = [true false]))
    end
    return programs
end

function example_layer(::Type{T}, program::Program) where {T}
    arrays() = Calls.Named(
        String(name) => ones(T, shape)
        for (name, shape) in pairs(shapes(program, 2, 2, 2))
    )
    return Calls.Named(
        "program" => Calls.describe(program),
        (name => arrays() for name in ("params", "first", "second", "gradients"))...,
        "starts" => zeros(T, 0, 0),
        "input_scales" => ones(T, 2),
    )
end

function exercise(::Type{T}, programs::Vector{Program}) where {T}
    layers, Y = Any[example_layer(T, program) for program in programs], ones(T, 2, 1)
    reversible = !any(program -> program isa Policy, programs)
    request = Calls.Named(
        "layers" => layers,
        "key" => string(T, programs),
        "tol" => 0.01,
        "max_iter" => 5,
        "y" => Y,
        "dy" => Y,
        "dx" => copy(Y),
        "order" => [0],
        "rates" => [0.01],
        "options" => Calls.describe(TrainingOptions(; batch_size = 1, tol = 0.01)),
    )
    if last(programs) isa Constrained
        for key in ("limits", "d_limits")
            request[key] = Calls.Named(String(name) => ones(1, 1) for name in fieldnames(RowLimits))
        end
    end
    for X in (Y, Calls.describe(SparseRows(2, [0, 1], Int32[0], T[1])))
        request["x"] = X
        foreach(layer -> layer["by_rows"] = false, layers)
        for (layer, parts) in zip(layers, invokelatest(Calls.state_parts, request))
            layer["state"] = zeros(T, maximum(last, values(parts)), 1)
        end
        for by_rows in (false, true), start in (nothing, Y)
            foreach(layer -> push!(layer, "by_rows" => by_rows, "start" => start), layers)
            request["check"] = X isa Matrix
            request["resume"] = start !== nothing
            invokelatest(Calls.solve, request)
            reversible && invokelatest(Calls.pullback, request)
        end
        for loss in (
                CrossEntropy{T}([0], 2, 0, T[]),
                SquaredError(Y, T[]),
                BinaryCrossEntropy(Y, T[]),
            )
            request["loss"] = Calls.describe(loss)
            loss isa CrossEntropy && (request["loss"]["smoothing"] = 0.0)
            for trainer in (reversible ? ["train!", "line_search!"] : ["train!"])
                request["trainer"] = trainer
                request["tally"] = Calls.Named(String(name) => [0.0] for name in fieldnames(Tally))
                invokelatest(Calls.train, request)
            end
            invokelatest(Calls.mean_loss, request)
        end
    end
    return nothing
end

function exercise_quadratic()
    data() = Calls.Named(
        String(name) => ones(ntuple(Returns(1), ndims(type)))
        for (name, type) in zip(fieldnames(QuadraticData), fieldtypes(QuadraticData))
    )
    request = Calls.Named("key" => "", "data" => data(), "gradients" => data(), "dy" => ones(1, 1))
    push!(request, "all" => true, "rows" => 1, "smoothing" => 0.5, "precision" => eps())
    request["data"]["lower"][1] = 0
    request["state"] = invokelatest(Calls.solve_qp, request)["state"]
    invokelatest(Calls.pullback_qp, request)
    precompile(solve_programs!, (Tuple{QuadraticBatch, QuadraticSolution}, Int, Int))
    foreach(
        kernel -> precompile(kernel, (QuadraticReversal, Int, Int)),
        [reverse_programs!, sum_gradients!],
    )
    return nothing
end

if precompiling()
    supervise(C_NULL)
    # Also keep the methods of Base that are only reached by dynamic dispatch.
    @static VERSION >= v"1.12" && ccall(:jl_tag_newly_inferred_enable, Cvoid, ())
    Calls.statuses()
    for T in (Float32, Float64)
        foreach(program -> exercise(T, Program[program]), workload())
        exercise(T, filter(program -> !(program isa Policy), workload()))
        # Only a team of several threads calls these by their own types.
        for (subject, kernels) in (
                InputWeights{T} => [pack_item!],
                Affine{T} => [multiply_item!],
                Layer{T} => [gather_chunk!, reverse_chunk!],
                Solving{T} => [solve_block!, begin_block!, stream_panel!, finish_block!],
                Reversing{T} => [reverse_item!, add_panel!],
                Learner{T} => [advance_chunk!, learn_chunk!, update_item!],
            )
            foreach(kernel -> precompile(kernel, (subject, Int, Int)), kernels)
        end
    end
    exercise_quadratic()
    precompile(with_lent_threads, (Any, Team))
    precompile(visit, (Ptr{Cvoid},))
    empty!(Calls.KEPT)
    wait(enlist(with_team(identity, 1), 1))
    @static VERSION >= v"1.12" && ccall(:jl_tag_newly_inferred_disable, Cvoid, ())
end
