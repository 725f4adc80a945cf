# Solving and reversing a `FluxProgram` or a `WithFlux`. A model's source may define methods while
# these run, so whatever touches the model is called in the latest world.

"""
A program at given parameters. Its energy takes `encode(encoder_θ, x)` in place of the input `x`.
`by_name(d_encoder_θ, dθ)` gives the gradients under the names of the program's parameters.
"""
struct Problem{T}
    method::Minimiser
    energy::ModelEnergy{T}
    variables::Int
    encode::Function
    encoder_θ::NamedTuple
    by_name::Function
end

function Problem(program::FluxProgram, params::Params{T}, X::Inputs{T}) where {T}
    haskey(params, :sizes) || throw(ArgumentError("the parameter sizes is missing"))
    _, inputs, n = size(params[:sizes]::Array{T, 3})
    size(X, 1) == inputs ||
        throw(DimensionMismatch("the model takes $inputs inputs, not $(size(X, 1))"))
    original = build(program.model, inputs, n, 0)
    energy, arrays = invokelatest(energy_of, original, params, T(program.ridge))
    by_name(_, dθ) = push!(split_into(arrays, dθ.flat), :sizes => zero(params[:sizes]))
    return Problem{T}(minimiser(program, n), energy, n, (_, x) -> x, (;), by_name)
end

"The energy of a copy of `original` that holds `params`, and the copy's arrays by name."
function energy_of(original, params::Params{T}, ridge::T) where {T}
    model = private_copy(T, original)
    arrays = named_arrays(model)
    load!(arrays, params)
    flat, restructure = Flux.destructure(model)
    rebuild(θ) = WithRidge(restructure(θ.flat), ridge)
    θ = (; flat = convert(Vector{T}, flat))
    return ModelEnergy{T}(rebuild, θ; thread_safe = false), arrays
end

"Without the parameter `B`, the inputs `X` stand for `B x`."
function Problem(flux::WithFlux, params::Params{T}, X::Inputs{T}) where {T}
    haskey(params, :A) || throw(ArgumentError("the parameter A is missing"))
    program, A = flux.program, params[:A]::Matrix{T}
    terms, n = size(A)
    rebuild, shapes = model_builder(program, A), OptProg.shapes(program, size(X, 1), n, terms)
    arrays(names) = NamedTuple(name => parameter(params, name, shapes[name]) for name in names)
    energy = ModelEnergy{T}(rebuild, arrays(setdiff(keys(shapes), (:B, :b))); thread_safe = true)

    sees_input = T.((1:terms) .> OptProg.blind_terms(program))
    offsets(θ, x) = sees_input .* (haskey(θ, :B) ? θ.B * x : x) .+ θ.b
    encoder_θ = arrays(haskey(params, :B) || size(X, 1) != terms ? (:B, :b) : (:b,))
    by_name(d_encoder_θ, dθ) = Params{T}(pairs(merge(d_encoder_θ, dθ)))
    return Problem{T}(minimiser(program, n), energy, n, offsets, encoder_θ, by_name)
end

function minimiser(program::FluxProgram, ::Int)
    program.solver == "newton" && return Newton(program.convexity, Factoring())
    return FixedSteps(program.steps, program.step_size)
end

minimiser(program::UnrolledDescent, ::Int) = FixedSteps(program.steps, program.step_size)

function minimiser(program::Union{TermSum, LogSumExp}, n::Int)
    most = OptProg.MOST_CHOLESKY_VARIABLES.steep
    factors = OptProg.uses_cholesky(program.linear_solver, n, most)
    return Newton(1, factors ? Factoring() : Iterating())
end

columns(X::Matrix, samples) = X[:, samples]

function columns(X::SparseRows{T}, samples) where {T}
    dense = zeros(T, X.features, length(samples))
    for (slot, sample) in enumerate(samples), entry in (X.offsets[sample] + 1):X.offsets[sample + 1]
        dense[X.indices[entry] + 1, slot] += X.values[entry]
    end
    return dense
end

function starts(::Type{T}, y0, n::Int, samples::Int) where {T}
    Y = zeros(T, n, samples)
    y0 === nothing && return Y
    given = OptProg.starting_points(T, y0, n)::Matrix{T}
    size(given, 2) == samples || throw(DimensionMismatch("y0 must have one start for each sample"))
    Y[axes(given, 1), :] = given
    return Y
end

function OptProg.flux_solve(
    program::Program,
    params::Params{T},
    X::Inputs{T},
    stopping::Stopping{T},
    y0,
    keep::Bool,
) where {T}
    @nospecialize program y0
    (; method, energy, variables, encode, encoder_θ) = Problem(program, params, X)::Problem{T}
    samples = size(X, 2)
    Y = starts(T, y0, variables, samples)
    states, outcomes = zeros(T, keep * state_height(method, variables), samples), Outcome{T}[]
    for batch in OptProg.blocks(1:samples, OptProg.SAMPLES_PER_BLOCK)
        inputs = encode(encoder_θ, columns(X, batch))::Matrix{T}
        state, found = minimise_blocks(method, energy, inputs, Y[:, batch], stopping)
        Y[:, batch] = state[1:variables, :]
        keep && (states[:, batch] = state)
        append!(outcomes, found)
    end
    field(name) = [getfield(outcome, name) for outcome in outcomes]
    return Solution{T}(
        Y[1:(end - OptProg.hidden(program)), :],
        field(:objective),
        field(:iterations),
        field(:status),
        field(:error_bound),
        [states],
    )
end

function OptProg.flux_pullback(
    program::Program,
    params::Params{T},
    X::Inputs{T},
    states::Matrix{T},
    dY::Matrix{T},
) where {T}
    @nospecialize program
    problem = Problem(program, params, X)::Problem{T}
    (; method, energy, variables, encode, encoder_θ, by_name) = problem
    samples, hidden = size(X, 2), OptProg.hidden(program)::Int
    size(states) == (state_height(method, variables), samples) ||
        throw(DimensionMismatch("the solution does not belong to this program and X"))
    size(dY) == (variables - hidden, samples) ||
        throw(DimensionMismatch("dY must have the shape of y"))
    dY = [dY; zeros(T, hidden, samples)]
    dθ, d_encoder_θ = map(zero, energy.θ), map(zero, encoder_θ)
    dX, failed = zeros(T, size(X, 1), samples), ones(Bool, samples)
    for batch in OptProg.blocks(1:samples, OptProg.SAMPLES_PER_BLOCK)
        x, state = columns(X, batch), states[:, batch]
        # Such a sample must fail, and its zero cotangent would not cancel its input in `dB`.
        spoilt = [!OptProg.is_finite(x[:, i]) for i in axes(x, 2)]
        x[:, spoilt] .= 0
        state[:, spoilt] .= NaN
        inputs, pull = Zygote.pullback(encode, encoder_θ, x)
        batch_dθ, d_inputs, flags = reverse_blocks(method, energy, inputs, state, dY[:, batch])
        failed[batch] = flags
        batch_d_encoder_θ, dX[:, batch] = pull(d_inputs)
        dθ = add(dθ, batch_dθ)
        d_encoder_θ = add(d_encoder_θ, something(batch_d_encoder_θ, (;)))
    end
    return by_name(d_encoder_θ, dθ)::Params{T}, dX, failed
end
