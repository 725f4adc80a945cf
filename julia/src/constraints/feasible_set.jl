"""
    G y ≤ h,  Q'(y - centre) = 0

The points that a program's variables may take. The columns of `Q` are orthonormal, and `centre`
meets every inequality strictly.
"""
struct FeasibleSet
    G::SparseRows{Float64}
    h::Vector{Float64}
    Q::Matrix{Float64}
    centre::Vector{Float64}
end

"The slacks at the centre, once the set is known to be one of `n` variables."
function central_slacks(set::FeasibleSet, n::Int)
    (; G, h, Q, centre) = set
    (size(G, 1), size(G, 2), size(Q, 1), length(centre)) == (n, length(h), n, n) ||
        throw(DimensionMismatch("the constraints do not fit $n variables"))
    slacks = h - multiply_rows!(zero(h), G, centre)
    all(>(0), slacks) || throw(ArgumentError("the centre must lie inside the limits"))
    return slacks
end

"Remove from `x` its parts along the first `count` columns of the orthonormal `Q`."
function project!(x::AbstractVector{Float64}, Q::Matrix{Float64}, count::Int = size(Q, 2))
    checkpoint(length(Q))
    for k in 1:count
        along = sum(j -> Q[j, k] * x[j], eachindex(x))
        foreach(j -> x[j] -= along * Q[j, k], eachindex(x))
    end
    return x
end
