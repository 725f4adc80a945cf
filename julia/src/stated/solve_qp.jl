# `solve_qp` for Julia's own arrays.

const FAULTS = Dict(
    BAD_P => ("P", "contains NaN or infinity"),
    BAD_Q => ("q", "contains NaN or infinity"),
    BAD_A => ("A", "contains NaN or infinity"),
    BAD_LOWER => ("lower", "contains NaN"),
    BAD_UPPER => ("upper", "contains NaN"),
    BAD_CONE => ("lower", "contains infinity in a cone"),
    NOT_CONVEX => ("P", "is not positive semi-definite"),
    TRIANGULAR => ("P", "has only one triangle, and must be the whole symmetric matrix"),
)

"The first sample with a fault, the argument, and what is wrong with it. Or `nothing`."
function first_fault(batch::QuadraticBatch)
    sample = findfirst(!=(SOUND), batch.faults)
    return sample === nothing ? nothing : (sample, FAULTS[batch.faults[sample]]...)
end

"""
    solve_qp(P, q, A, lower, upper; smoothing = 0) -> QuadraticSolution

    min y'P y / 2 + q'y  subject to  lower ≤ A y ≤ upper

`P` is positive semi-definite. Each array is shared, or has a further last axis that runs over the
samples of a batch. A bound may also be one number, and infinite. With `smoothing`, the bounds act
through a logarithmic barrier of that weight. The work is done in Float64.
"""
function solve_qp(P, q, A, lower, upper; smoothing::Real = 0)
    batch = quadratic_batch(P, q, A, lower, upper, smoothing)
    solution = solve(batch)
    fault = first_fault(batch)
    fault === nothing && return solution
    sample, name, complaint = fault
    shared = last(size(getfield(batch.data, Symbol(name)))) == 1
    throw(ArgumentError(shared ? "$name $complaint" : "$name $complaint in sample $sample"))
end

"""
    backward(solve_qp, P, q, A, lower, upper, solution, dY; smoothing = 0) -> (; P, q, A, lower, upper)

Pull the cotangent `dY` of `solution.y` back to each array. That of a shared one is summed over the
samples.
"""
function backward(::typeof(solve_qp), P, q, A, lower, upper, solution, dY; smoothing::Real = 0)
    batch = quadratic_batch(P, q, A, lower, upper, smoothing)
    d = QuadraticData(map(similar, arrays(batch.data))...)
    pullback!(d, batch, solution.state, Matrix{Float64}(reshape(dY, size(dY, 1), :)))
    gradients = (; d.P, d.q, A = permutedims(d.A, (2, 1, 3)), d.lower, d.upper)
    like(given, gradient) = given isa Real ? sum(gradient) : reshape(gradient, size(given))
    return map(like, (; P, q, A, lower, upper), gradients)
end

function quadratic_batch(P, q, A, lower, upper, smoothing::Real)
    0 <= smoothing < Inf || throw(ArgumentError("smoothing must be finite and at least 0"))
    n, m = size(q, 1), size(A, 1)
    count = 1
    function batched(name::String, array, shape::Int...)
        array isa Real && name in ("lower", "upper") && return fill(Float64(array), m, 1)
        samples = size(array, length(shape) + 1)
        fits = size(array) in (shape, (shape..., samples)) &&
            (samples == 1 || count in (1, samples))
        wanted = "$shape, with or without a last axis for the samples"
        fits || throw(DimensionMismatch("$name has the size $(size(array)): it must be $wanted"))
        count = samples == 1 ? count : samples
        return reshape(convert(Array{Float64}, array), shape..., samples)
    end
    data = QuadraticData(
        batched("P", P, n, n),
        batched("q", q, n),
        permutedims(batched("A", A, m, n), (2, 1, 3)),
        batched("lower", lower, m),
        batched("upper", upper, m),
    )
    errors = RelativeErrors(map(relative_error ∘ eltype, (P, q, A, lower, upper))...)
    prepared = PreparedQuadratic(; smoothing)
    keys = conic_keys(prepared, data, count, false)
    return invokelatest(routed_batch, prepared, keys, data, count, errors, false)
end
