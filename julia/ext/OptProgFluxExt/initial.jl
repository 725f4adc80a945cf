function OptProg.ProgramLayer(
    program::Program,
    (inputs, outputs)::Pair{Int, Int};
    terms::Int = 50,
    rng::AbstractRNG = Random.default_rng(),
    tol = nothing,
)
    min(inputs, outputs, terms) > 0 ||
        throw(ArgumentError("a layer needs inputs, outputs and terms"))
    params = initial(program, rng, inputs, outputs + OptProg.hidden(program), terms)
    return ProgramLayer(program, map(array -> Float32.(array), params); tol)
end

"`A`, `B` and `b`, for inputs of about unit size."
function planes(
    rng::AbstractRNG,
    inputs::Int,
    n::Int,
    terms::Int;
    spread::Real = 0.1,
    bias::Real = 0,
)
    return (
        A = spread * randn(rng, terms, n),
        B = sqrt(2 / inputs) * randn(rng, terms, inputs),
        b = fill(bias, terms),
    )
end

# The outputs of a maximum of planes stay in the hull of the rows of -A, which must start wide.
initial(::Program, rng, inputs, n, terms) = planes(rng, inputs, n, terms; spread = 1)

function initial(program::OptProg.TermSum, rng, inputs, n, terms)
    k, params = program.quadratic_rows, planes(rng, inputs, n, terms; bias = -2)
    return k == 0 ?
        params :
        (; params..., p = ones(terms), C = 0.02 * randn(rng, k, n), d = zeros(k))
end

initial(program::OptProg.Constrained, rng, inputs, n, terms) = initial(
    program.program,
    rng,
    inputs,
    n,
    terms,
)

function initial(::Union{OptProg.UnrolledDescent, FluxDescent}, rng, inputs, n, terms)
    return (; planes(rng, inputs, n, terms; spread = 0.3)..., w = 0.3 * randn(rng, terms))
end

function initial(program::OptProg.CoordinateCycling, rng, inputs, n, terms)
    sizes = program.blocks === nothing ? ones(Int, n) : length.(program.blocks)
    pairs = (n^2 - sum(abs2, sizes)) ÷ 2
    return (; planes(rng, inputs, n, terms; bias = -2)..., Q = 0.01 * randn(rng, terms, pairs))
end

function initial(::OptProg.DenseLayer, rng, inputs, n, terms)
    return (B = randn(rng, n, inputs) * sqrt(2 / inputs), b = zeros(n))
end

function initial(program::FluxProgram, rng, inputs, n, terms)
    return NamedTuple(OptProg.flux_params(program, inputs, n, rand(rng, UInt32)))
end

function initial(::Stack, rng, inputs, n, terms)
    throw(ArgumentError("make a layer of each program of the stack, and join them in a Chain"))
end
