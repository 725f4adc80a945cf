"""
    positive_factor(H)

The Cholesky factor of a positive semi-definite `H`, whose diagonal grows by the smallest of a few
relative amounts that makes it definite in floating point.
"""
function positive_factor(H::Matrix{Float64})
    for shift in (1.0e-15, 1.0e-13, 1.0e-11, 1.0e-8, 1.0e-4)
        shifted = copy(H)
        for i in axes(H, 1)
            shifted[i, i] += shift * H[i, i] + floatmin()
        end
        factor = cholesky!(Symmetric(shifted); check = false)
        issuccess(factor) && isfinite(tr(factor.factors)) && return factor
    end
    throw(ArgumentError("the data or the penalties overflow float64: rescale them"))
end

"Replace row and column `i` of the factored matrix by those of the identity, in `O(k²)`."
function remove_index!(factor::Cholesky, i::Int)
    R = factor.factors
    row = R[i, :]
    row[1:i] .= 0
    R[i, :] .= 0
    R[:, i] .= 0
    R[i, i] = 1
    return lowrankupdate!(factor, row)
end

"`A'A / divisor + Diagonal(diagonal)`"
function gram(A::Matrix{Float64}, divisor::Real, diagonal::Vector{Float64})
    G = A' * A
    G ./= divisor
    for i in eachindex(diagonal)
        G[i, i] += diagonal[i]
    end
    return G
end

"""
An orthonormal `basis` of the columns of `A`, and the map from coordinates in that basis to the
shortest `x` that has them as `A x`.
"""
struct ColumnSpace
    basis::Matrix{Float64}
    inverse::Matrix{Float64}
end

function ColumnSpace(A::Matrix{Float64})
    isempty(A) && return ColumnSpace(zeros(size(A, 1), 0), zeros(size(A, 2), 0))
    # Columns of equal length keep a feature's unit from deciding the rank.
    lengths = [iszero(column) ? 1.0 : norm(column) for column in eachcol(A)]
    U, S, V = svd!(A ./ lengths')
    kept = 1:count(>(maximum(size(A)) * eps() * S[1]), S)
    inverse = V[:, kept] ./ S[kept]' ./ lengths
    if 0 < length(kept) < size(A, 2)
        rows = Matrix(qr!(V[:, kept] .* lengths).Q)
        inverse = rows * (rows' * inverse)
    end
    return ColumnSpace(U[:, kept], inverse)
end

"The part of `v` that is orthogonal to the space."
function reject(space::ColumnSpace, v)
    return isempty(space.basis) ? v : v - space.basis * (space.basis' * v)
end

shortest_solution(space::ColumnSpace, v) = space.inverse * (space.basis' * v)

"The samples as rows, less their `means` if `centre`. A constant feature becomes exactly zero."
function centred_rows(X::Matrix{Float64}, centre::Bool)
    A = permutedims(X)
    means = zeros(size(A, 2))
    centre || return A, means
    for (j, column) in enumerate(eachcol(A))
        # The second pass removes the rounding of the first, which would count towards the rank.
        for _ in 1:2
            shift = allequal(column) ? column[1] : sum(column) / length(column)
            column .-= shift
            means[j] += shift
        end
    end
    return A, means
end
