# `solve_qp` for Julia's own arrays.

const FAULTS = Dict(
    BAD_P => ("P", "contains NaN or infinity"),
    BAD_Q => ("q", "contains NaN or infinity"),
    BAD_A => ("A", "contains NaN or infinity"),
    BAD_LOWER => ("lower", "contains NaN"),
    BAD_UPPER => ("upper", "contains NaN"),
    NOT_CONVEX => ("P", "is not positive semi-definite"),
    TRIANGULAR => ("P", "has only one triangle, and must be the whole symmetric matrix"),
)

"The first row with a fault, the argument, and what is wrong with it. Or `nothing`."
function first_fault(batch::QuadraticBatch)
    row = findfirst(!=(SOUND), batch.faults)
    return row === nothing ? nothing : (row, FAULTS[batch.faults[row]]...)
end

"""
    solve_qp(P, q, A, lower, upper; smoothing = 0) -> QuadraticSolution

    min y'P y / 2 + q'y  subject to  lower ≤ A y ≤ upper

`P` is positive semi-definite. Each array is shared, or has a further last axis that runs over the rows
of a batch. A limit may also be one number, and infinite. With `smoothing`, the limits act through a
logarithmic barrier of that weight. The work is done in Float64.
"""
function solve_qp(P, q, A, lower, upper; smoothing::Real = 0)
    batch = quadratic_batch(P, q, A, lower, upper, smoothing)
    solution, fault = solve(batch), first_fault(batch)
    fault === nothing && return solution
    row, name, complaint = fault
    shared = last(size(getfield(batch.data, Symbol(name)))) == 1
    throw(ArgumentError(shared ? "$name $complaint" : "$name $complaint in row $row"))
end

"""
    backward(solve_qp, P, q, A, lower, upper, solution, dY; smoothing = 0) -> (; P, q, A, lower, upper)

Pull the cotangent `dY` of `solution.y` back to each array. That of a shared one is summed over the rows.
"""
function backward(
    ::typeof(solve_qp),
    P,
    q,
    A,
    lower,
    upper,
    solution::QuadraticSolution,
    dY::AbstractVecOrMat;
    smoothing::Real = 0,
)
    batch = quadratic_batch(P, q, A, lower, upper, smoothing)
    d = QuadraticData((similar(getfield(batch.data, k)) for k in 1:5)...)
    pullback!(d, batch, solution.state, Matrix{Float64}(reshape(dY, size(dY, 1), :)))
    like(given, gradient) = given isa Real ? sum(gradient) : reshape(gradient, size(given))
    return map(
        like,
        (; P, q, A, lower, upper),
        (; d.P, d.q, A = permutedims(d.A, (2, 1, 3)), d.lower, d.upper),
    )
end

function quadratic_batch(P, q, A, lower, upper, smoothing::Real)
    0 <= smoothing < Inf || throw(ArgumentError("smoothing must be finite and at least 0"))
    n, m, count = size(q, 1), size(A, 1), 1
    function batched(name::String, array, shape::Int...)
        array isa Real && name in ("lower", "upper") && return fill(Float64(array), m, 1)
        rows = size(array, length(shape) + 1)
        size(array) in (shape, (shape..., rows)) && (rows == 1 || count in (1, rows)) ||
            throw(DimensionMismatch(
                "$name has the size $(size(array)): it must be $shape, with or without a last axis for the rows of the batch",
            ))
        rows == 1 || (count = rows)
        return reshape(convert(Array{Float64}, array), shape..., rows)
    end
    data = QuadraticData(
        batched("P", P, n, n),
        batched("q", q, n),
        permutedims(batched("A", A, m, n), (2, 1, 3)),
        batched("lower", lower, m),
        batched("upper", upper, m),
    )
    errors = RelativeErrors(map(relative_error ∘ eltype, (P, q, A, lower, upper))...)
    return QuadraticBatch(PreparedQuadratic(Float64(smoothing)), data, count, errors, false)
end
