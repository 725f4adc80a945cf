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

"New parameters, by the rules of `programs/defaults.toml`."
function initial(program::Program, rng, inputs, n, terms)
    own = get(OptProg.DEFAULTS, String(nameof(typeof(program))), Dict())
    rules = merge(OptProg.default("Program", "initial"), get(own, "initial", Dict()))
    shapes = OptProg.shapes(program, inputs, n, terms)
    rule(name::Symbol) = get(rules, String(name), Dict())
    return (; (name => draw(rng, rule(name), shape, program) for (name, shape) in pairs(shapes))...)
end

function draw(rng::AbstractRNG, rule::Dict, shape::Dims, program::Program)
    gain = get(rule, "gain", nothing)
    gain isa Dict && (gain = gain[program.activation])
    spread = gain === nothing ? get(rule, "spread", 0) : gain * sqrt(2 / shape[2])
    spread == 0 && return fill(get(rule, "mean", 0.0), shape)
    get(rule, "mirrored", false) || return get(rule, "mean", 0.0) .+ spread * randn(rng, shape)
    half = spread * randn(rng, cld(shape[1], 2), shape[2])
    return [half; -half][1:shape[1], :]
end

function initial(wrapper::Union{OptProg.Constrained, WithFlux}, rng, inputs, n, terms)
    return initial(wrapper.program, rng, inputs, n, terms)
end

function initial(program::FluxProgram, rng, inputs, n, terms)
    return NamedTuple(OptProg.flux_params(program, inputs, n, rand(rng, UInt32)))
end

function initial(::Stack, rng, inputs, n, terms)
    throw(ArgumentError("make a layer of each program of the stack, and join them in a Chain"))
end
