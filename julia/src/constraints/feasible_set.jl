"""
    lower ≤ A (y + origin) ≤ upper

The linear constraints on a program's first variables, as all samples share them. A sample may have
its own bounds, and its own values for the entries of `A` at the positions `varying`, which count
from zero. `origin` is the mean of outputs that were centred, and may be empty. `lower_error` and
`upper_error` say how far rounding may have moved each bound before it was given.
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
    m, n = size(A)
    stored = permutedims((A .!= 0) .| varying)
    positions = findall(permutedims(varying)[stored]) .- 1
    bounds = map(each -> zeros(m) .= each, (lower, upper, bound_errors(lower), bound_errors(upper)))
    return FeasibleSet(sparse_rows(permutedims(A), stored), bounds..., positions, zeros(n))
end

"A set without bounds, whose `A` has room for the entries that are true in its transposed `pattern`."
function FeasibleSet(pattern::Matrix{Bool})
    m = size(pattern, 2)
    bounds = fill(-Inf, m), fill(Inf, m), zeros(m), zeros(m)
    return FeasibleSet(sparse_rows(pattern, pattern), bounds..., Int[], Float64[])
end

"""
Each sample's own bounds and coefficients, in a column, or the gradients of those. An empty array
stands for the set's values, and a single column of bounds serves every sample. The arrays are
Float64 in either precision, so that a bound is the one that was stated. The errors have no
gradients.
"""
struct ConstraintData
    lower::Matrix{Float64}
    upper::Matrix{Float64}
    coefficients::Matrix{Float64}
    lower_error::Matrix{Float64}
    upper_error::Matrix{Float64}
end

ConstraintData() = ConstraintData(ntuple(_ -> zeros(0, 0), fieldcount(ConstraintData))...)

arrays(data::ConstraintData) = ntuple(k -> getfield(data, k), fieldcount(ConstraintData))

Base.isempty(data::ConstraintData) = all(isempty, arrays(data))

function select_samples(data::ConstraintData, samples::Vector{Int})
    return ConstraintData(map(array -> isempty(array) ? array : array[:, samples], arrays(data))...)
end

function check_fit(set::FeasibleSet, data::ConstraintData)
    m = length(set.lower)
    heights = m, m, length(set.varying), m, m
    for (name, array, height) in zip(fieldnames(ConstraintData), arrays(data), heights)
        if !isempty(array) && size(array, 1) != height
            throw(DimensionMismatch("$name must have $height entries for each sample"))
        end
    end
    return nothing
end
