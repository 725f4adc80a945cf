# Tiny requests that reach every entry point of `Calls`.

function example_layer(T::Type, program::Program)
    layer = Named("program" => Calls.describe(program))
    for key in ("params", "first", "second", "gradients")
        layer[key] = Named()
        for (name, shape) in pairs(OptProg.shapes(program, 2, 2 + OptProg.hidden(program), 2))
            layer[key][String(name)] = ones(T, shape)
        end
    end
    layer["starts"], layer["input_scales"] = zeros(T, 0, 0), ones(T, 2)
    layer["signs"] = Named("terms" => ones(T, 2), "inputs" => ones(T, 2))
    layer["signs"]["parameters"] = filter(pair -> first(pair) == "A", layer["first"])
    return layer
end

"A loss of the given `type` with the targets `Y`. Each of its options is one."
function example_loss(type::Type, Y::Matrix{T}) where {T}
    type === OptProg.CrossEntropy && return keep(type{T}, [0], 2, 0, T[])
    example(option::Type) = option <: Vector ? ones(T, size(Y, 1)) : one(option)
    options = map(example, fieldtypes(type{T})[3:end])
    return keep(type, Y, T[], options...)
end

"An array for each field of `type`."
function filled(array, type::Type)
    return Named(String(name) => array(fieldtype(type, name)) for name in fieldnames(type))
end

"Without `reverse`, leave out `pullback` and the line search."
function exercise(T::Type, programs::Vector{Program}, reverse::Bool = true)
    layers, Y = Any[example_layer(T, program) for program in programs], ones(T, 2, 1)
    reversible, request = reverse && !(last(programs) isa Policy), Named()
    request["layers"], request["key"] = layers, string(objectid(layers))
    request["tol"], request["max_iter"] = 0.01, 5
    request["y"], request["dy"], request["dx"] = Y, Y, copy(Y)
    request["order"], request["rates"] = [0], [0.01]
    request["options"] = Calls.describe(keep(OptProg.TrainingOptions, 1, 0.01, 0.0, 0.0, 0, Inf))
    if last(programs) isa Constrained
        request["constraints"] = filled(_ -> ones(1, 1), ConstraintData)
        request["d_constraints"] = filled(_ -> ones(1, 1), ConstraintData)
    end
    for X in (Y, Calls.describe(keep(OptProg.SparseRows, 2, [0, 1], Int32[0], T[1])))
        request["x"] = X
        foreach(layer -> layer["by_rows"] = false, layers)
        for (layer, parts) in zip(layers, keep(Calls.state_parts, request))
            layer["state"] = zeros(T, maximum(last, values(parts)), 1)
        end
        for by_rows in (false, true), start in (nothing, Y)
            for layer in layers
                layer["by_rows"], layer["start"] = by_rows, start
            end
            request["check"], request["resume"] = X isa Matrix, start !== nothing
            keep(Calls.solve, request)
            reversible && keep(Calls.pullback, request)
        end
        for loss in [example_loss(type, Y) for type in OptProg.LOSSES]
            request["loss"] = Calls.describe(loss)
            loss isa OptProg.CrossEntropy && (request["loss"]["smoothing"] = 0.0)
            for trainer in (reversible ? ["train!", "line_search!"] : ["train!"])
                request["trainer"], request["tally"] = trainer, filled(_ -> [0.0], OptProg.Tally)
                keep(Calls.train, request)
            end
            keep(Calls.mean_loss, request)
        end
    end
    identity = Calls.describe(keep(OptProg.SparseRows, 2, [0, 1, 2], Int32[0, 1], T[1, 1]))
    layers[1]["basis"] = Named("differences" => identity, "continues" => [false, true])
    request["trainer"], request["tally"] = "train!", filled(_ -> [0.0], OptProg.Tally)
    keep(Calls.train, request)
    return nothing
end

function exercise_core(T::Type, reverse::Bool)
    program = first(OptProg.examples(TermSum))
    exercise(T, Program[program], reverse)
    exercise(T, Program[program, program], reverse)
    # Only a pool of several threads calls these by their own types.
    reverse && return keep_kernels(OptProg.Reversing{T}, [:reverse_item!, :add_panel!])
    keep_kernels(OptProg.InputWeights{T}, [:pack_item!])
    keep_kernels(OptProg.LazyAdam{T}, [:catch_up_part!, :multiply_part!])
    keep_kernels(OptProg.Affine{T}, [:multiply_item!])
    keep_kernels(OptProg.Layer{T}, [:gather_chunk!, :reverse_chunk!])
    keep_kernels(OptProg.Solving{T}, [:solve_block!, :begin_block!, :stream_panel!, :finish_block!])
    return keep_kernels(OptProg.Learner{T}, [:advance_chunk!, :learn_chunk!, :update_item!])
end

"A constrained solver asks an energy for this only on problems that are larger or harder."
function exercise_hessian_products(T::Type)
    for energy in subtypes_of(OptProg.Energy)
        energy isa UnionAll && keep_hessian_product(T, energy{T})
    end
    return nothing
end

function keep_hessian_product(T::Type, energy::Type)
    return keep(precompile, OptProg.opaque_product!, (OptProg.OpaqueEnergy{T}, energy))
end

function keep_kernels(subject::Type, kernels::Vector{Symbol})
    for kernel in kernels
        keep(precompile, getglobal(OptProg, kernel), (subject, Int, Int))
    end
    return nothing
end

function exercise_quadratic(is_sparse::Bool = false)
    exercise_quadratic(1, 0.0, is_sparse)
    # These reach the sparse factorization, and the barrier.
    is_sparse && return exercise_quadratic(2 * OptProg.ALWAYS_DENSE_VARIABLES, 0.0, true)
    return exercise_quadratic(1, 0.5, false)
end

function exercise_quadratic(n::Int, smoothing::Float64, is_sparse::Bool)
    function data()
        arrays = Named("P" => ones(1, n, 1), "A" => ones(1, n, 1))
        push!(arrays, "q" => ones(n, 1), "lower" => zeros(n, 1), "upper" => ones(n, 1))
        diagonal = Int32[k - 1 for _ in 1:2, k in 1:n, _ in 1:1]
        return push!(arrays, "P_coordinates" => diagonal, "A_coordinates" => diagonal)
    end
    request = Named(
        "key" => "$n $smoothing",
        "data" => data(),
        "gradients" => data(),
        "dy" => ones(n, 1),
    )
    push!(request, "all" => true, "samples" => 1, "smoothing" => smoothing)
    push!(request, "errors" => fill(eps(), 5), "narrow" => true)
    push!(request, "duals" => is_sparse, "sparse_part" => true)
    request["state"] = keep(Calls.solve_qp, request)["state"]
    keep(Calls.pullback_qp, request)
    solver = is_sparse ? OptProg.ConicSolver : OptProg.QuadraticSolver
    keep_kernels(
        Tuple{OptProg.QuadraticBatch{solver}, OptProg.QuadraticSolution},
        [:solve_programs!],
    )
    return keep_kernels(OptProg.QuadraticReversal{solver}, [:reverse_programs!, :sum_gradients!])
end
