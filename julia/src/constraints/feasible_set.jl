"""
    lower ≤ A (y + origin) ≤ upper

The points that a program's first variables may take. A row of data may have limits of its own, and
its own values for the entries of `A` at the positions `varying`, which count from zero. `origin` is
for outputs that were centred: it tells how much of a limit is lost to rounding. It may be empty.
`lower_error` and `upper_error` say how far rounding may have moved each limit before it was given.
"""
struct FeasibleSet
    A::SparseRows{Float64}
    lower::Vector{Float64}
    upper::Vector{Float64}
    lower_error::Vector{Float64}
    upper_error::Vector{Float64}
    varying::Vector{Int}
    origin::Vector{Float64}
end

function FeasibleSet(A::AbstractMatrix, lower, upper, varying::AbstractMatrix{Bool})
    size(varying) == size(A) || throw(DimensionMismatch("varying must have the size of A"))
    (m, n), stored = size(A), permutedims((A .!= 0) .| varying)
    positions = findall(permutedims(varying)[stored]) .- 1
    rows = sparse_rows(permutedims(A), stored)
    limits = map(each -> zeros(m) .= each, (lower, upper, limit_errors(lower), limit_errors(upper)))
    return FeasibleSet(rows, limits..., positions, zeros(n))
end

"A set without limits, whose `A` has room for the entries that are true in its transposed `pattern`."
function FeasibleSet(pattern::Matrix{Bool})
    m = size(pattern, 2)
    limits = fill(-Inf, m), fill(Inf, m), zeros(m), zeros(m)
    return FeasibleSet(sparse_rows(pattern, pattern), limits..., Int[], Float64[])
end

"""
What each row of data has of its own, in a column, or the gradients of that. An empty array stands for
the set's, and a single column of limits serves every row. These are Float64 in either precision, so
that a limit is the one that was stated. The errors have no gradients.
"""
struct RowLimits
    lower::Matrix{Float64}
    upper::Matrix{Float64}
    coefficients::Matrix{Float64}
    lower_error::Matrix{Float64}
    upper_error::Matrix{Float64}
end

RowLimits() = RowLimits(ntuple(_ -> zeros(0, 0), fieldcount(RowLimits))...)

arrays(limits::RowLimits) = ntuple(k -> getfield(limits, k), fieldcount(RowLimits))

Base.isempty(limits::RowLimits) = all(isempty, arrays(limits))

function select_rows(limits::RowLimits, rows::Vector{Int})
    return RowLimits(map(array -> isempty(array) ? array : array[:, rows], arrays(limits))...)
end

function check_fit(set::FeasibleSet, limits::RowLimits)
    m = length(set.lower)
    heights = m, m, length(set.varying), m, m
    for (name, array, height) in zip(fieldnames(RowLimits), arrays(limits), heights)
        isempty(array) ||
            size(array, 1) == height ||
            throw(DimensionMismatch("$name must have $height entries for each row"))
    end
    return nothing
end
