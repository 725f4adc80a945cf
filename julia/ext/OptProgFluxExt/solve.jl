# Solving and reversing a `FluxProgram`. Its source may define methods while they run, so
# whatever touches the model is called in the latest world.

columns(X::Matrix, rows) = X[:, rows]

function columns(X::SparseRows{T}, rows) where {T}
    dense = zeros(T, X.features, length(rows))
    for (slot, row) in enumerate(rows), entry in (X.offsets[row] + 1):X.offsets[row + 1]
        dense[X.indices[entry] + 1, slot] += X.values[entry]
    end
    return dense
end

function minimiser(program::FluxProgram)
    program.solver == "newton" && return DampedNewton(program.convexity)
    return FixedSteps(program.steps, program.step_size)
end

"The program's energy at `params`, and the number of variables."
function energy_at(program::FluxProgram, params::Params{T}, X::Inputs{T}) where {T}
    haskey(params, :sizes) || throw(ArgumentError("the parameter sizes is missing"))
    _, inputs, n = size(params[:sizes]::Array{T, 3})
    size(X, 1) == inputs ||
        throw(DimensionMismatch("the model takes $inputs inputs, not $(size(X, 1))"))
    original = build(program.model, inputs, n, 0)
    return Base.invokelatest(ModelEnergy, original, params, program.ridge)::ModelEnergy{T}, n
end

function OptProg.flux_solve(
    program::FluxProgram,
    params::Params{T},
    X::Inputs{T},
    limits::Limits{T},
    y0,
    keep::Bool,
) where {T}
    @nospecialize y0
    energy, n = energy_at(program, params, X)
    Y = y0 === nothing ? zeros(T, n, size(X, 2)) : copy(OptProg.starting_points(T, y0, n))
    size(Y) == (n, size(X, 2)) ||
        throw(DimensionMismatch("y0 must have one start of $n variables for each sample"))
    return solve_blocks(minimiser(program), energy, X, Y, limits, keep)::Solution{T}
end

function solve_blocks(
    method::Minimiser,
    energy::ModelEnergy{T},
    X::Inputs{T},
    Y::Matrix{T},
    limits,
    keep::Bool,
) where {T}
    n, rows = size(Y)
    states, outcomes = zeros(T, keep * state_height(method, n), rows), Outcome{T}[]
    for block in OptProg.blocks(1:rows, OptProg.BLOCK_ROWS)
        state, found = minimise(method, energy, columns(X, block), Y[:, block], limits)
        Y[:, block] = state[1:n, :]
        keep && (states[:, block] = state)
        append!(outcomes, found)
    end
    field(name) = [getfield(outcome, name) for outcome in outcomes]
    return Solution{T}(
        Y,
        field(:objective),
        field(:iterations),
        field(:status),
        field(:error_bound),
        [states],
    )
end

function OptProg.flux_pullback(
    program::FluxProgram,
    params::Params{T},
    X::Inputs{T},
    states::Matrix{T},
    dY::Matrix{T},
) where {T}
    return reverse_blocks(minimiser(program), energy_at(program, params, X)..., X, states, dY)
end

function reverse_blocks(
    method::Minimiser,
    energy::ModelEnergy{T},
    n::Int,
    X::Inputs{T},
    states,
    dY,
) where {T}
    rows = size(X, 2)
    size(states) == (state_height(method, n), rows) ||
        throw(DimensionMismatch("the solution does not belong to this program and X"))
    size(dY) == (n, rows) || throw(DimensionMismatch("dY must have the shape of y"))
    flat = zero(energy.flat)
    dX, failed = zeros(T, size(X, 1), rows), ones(Bool, rows)
    pending = collect(OptProg.blocks(1:rows, OptProg.BLOCK_ROWS))
    while !isempty(pending)
        checkpoint()
        block = popfirst!(pending)
        dθ, block_dX, flags = adjoint_pass(
            method,
            energy,
            columns(X, block),
            states[:, block],
            dY[:, block],
        )
        if all(isfinite, dθ) && all(isfinite, block_dX) && all(isfinite, view(states, :, block))
            flat .+= dθ
            dX[:, block], failed[block] = block_dX, flags
        elseif length(block) > 1
            # One row spoils the sum over its block. Halving finds it, and it stays marked as failed.
            half = length(block) ÷ 2
            push!(pending, block[1:half], block[(half + 1):end])
        end
    end
    grads = split_into(energy.shapes, flat)
    grads[:sizes] = zeros(T, 0, size(X, 1), n)
    return grads, dX, failed
end
