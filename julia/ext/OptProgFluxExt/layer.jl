# A program holds options, never anything to train, convert or move to a device.
Functors.@leaf Program

Flux.@layer :noexpand ProgramLayer trainable = (free, logs)

function OptProg.ProgramLayer(
    program::Program,
    params::Union{NamedTuple, AbstractDict};
    tol = nothing,
)
    arrays = [Symbol(name) => collect(float.(array)) for (name, array) in pairs(params)]
    logs = filter(pair -> is_positive(program, pair.first), arrays)
    for (name, array) in logs
        all(>(0), array) || throw(ArgumentError("the parameter $name must be positive"))
    end
    free = NamedTuple(pair for pair in arrays if !is_positive(program, pair.first))
    logarithms = map(array -> log.(array), NamedTuple(logs))
    return ProgramLayer(program, free, logarithms, tol === nothing ? tol : Float64(tol))
end

function OptProg.ProgramLayer(stack::Stack, params::Union{Tuple, Vector}; tol = nothing)
    length(params) == length(stack.programs) ||
        throw(DimensionMismatch("params must list each layer's"))
    layers = (ProgramLayer(program, own; tol) for (program, own) in zip(stack.programs, params))
    return Flux.Chain(layers...)
end

function Base.show(io::IO, layer::ProgramLayer)
    return print(io, "ProgramLayer(", nameof(typeof(layer.program)), ")")
end

function layer_pass(layer::ProgramLayer)
    T, names = eltype(first(layer.free)), [keys(layer.free)..., keys(layer.logs)...]
    tol = something(layer.tol, OptProg.default_tolerance(T))
    return Pass{T}(layer.program, names, tol, nothing, true)
end

function (layer::ProgramLayer)(X::AbstractMatrix)
    params = layer_params(layer)
    return output(ignore_derivatives(() -> layer_pass(layer)), values(params), X)
end

(layer::ProgramLayer)(x::AbstractVector) = vec(layer(reshape(x, :, 1)))

"One solve and its reverse pass: the options going in, and the results that are not `y` coming out."
mutable struct Pass{T}
    const program::Program
    const names::Vector{Symbol}
    const tol::T
    const y0::Union{Nothing, Matrix{T}}
    const warns::Bool
    const constraints::ConstraintData
    solution::Solution{T}
    failed::Vector{Bool}
    dX::Matrix{T}

    function Pass{T}(program, names, tol, y0, warns, constraints = ConstraintData()) where {T}
        return new{T}(program, names, tol, y0, warns, constraints)
    end
end

named(pass::Pass{T}, arrays) where {T} = Params{T}(zip(pass.names, arrays))

"`arrays` are the parameters, in the order of `pass.names`."
function output(pass::Pass{T}, arrays, X::AbstractMatrix; keep::Bool = false) where {T}
    samples = Samples(convert(Matrix{T}, X), pass.constraints)
    pass.solution = solve(pass.program, named(pass, arrays), samples; pass.tol, pass.y0, keep)
    missed = count(!is_converged, pass.solution.status)
    pass.warns && missed > 0 && @warn "The solves of $missed samples did not converge." maxlog = 10
    # Later layers may overwrite their input.
    return copy(pass.solution.y)
end

cotangent(::Vector, grads::Vector) = grads
cotangent(arrays::Tuple, grads::Vector) = Tangent{typeof(arrays)}(grads...)

function ChainRulesCore.rrule(::typeof(output), pass::Pass{T}, arrays, X::AbstractMatrix) where {T}
    inputs, project = convert(Matrix{T}, X), ChainRulesCore.ProjectTo(X)
    Y = output(pass, arrays, inputs; keep = true)
    function output_pullback(dY)
        grads, pass.dX, pass.failed = reverse_pass(
            pass.program,
            named(pass, arrays),
            inputs,
            pass.solution.states,
            convert(Matrix{T}, unthunk(dY)),
            pass.constraints,
        )
        missed = count(pass.failed)
        pass.warns &&
            missed > 0 &&
            @warn "The gradients of $missed samples may be wrong: their reverse passes failed." maxlog = 10
        return NoTangent(),
            NoTangent(),
            cotangent(arrays, Array{T}[grads[name] for name in pass.names]),
            project(pass.dX)
    end
    return Y, output_pullback
end
