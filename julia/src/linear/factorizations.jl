# Dense copies, products and factorizations. BLAS cannot be interrupted, so each goes in blocks.

const MULTIPLICATIONS_AT_ONCE = 2^30

"Call `f` on consecutive ranges that cover `indices`, each index costing `work` multiplications."
function in_blocks(f, indices::AbstractUnitRange, work::Int)
    width = max(MULTIPLICATIONS_AT_ONCE ÷ max(work, 1), 8)
    for start in first(indices):width:last(indices)
        checkpoint()
        f(start:min(start + width - 1, last(indices)))
    end
end

"""
A new matrix, which `write!(part, columns)` fills in blocks of columns. Touching new memory can be
so slow that even a copy must be interruptible.
"""
function by_columns(write!, m::Int, n::Int)
    M = Matrix{Float64}(undef, m, n)
    in_blocks(columns -> write!(view(M, :, columns), columns), 1:n, 2^10 * m)
    return M
end

"`zeros(m, n)`, but interruptible."
zero_matrix(m::Int, n::Int) = by_columns((part, _) -> fill!(part, 0), m, n)

columns_of(A::Matrix, kept) = by_columns(size(A, 1), length(kept)) do part, columns
    part .= view(A, :, kept[columns])
end

divide_columns(A::Matrix, units::Vector{Float64}) = by_columns(size(A)...) do part, columns
    part .= view(A, :, columns) ./ view(units, columns)'
end

function product(A::AbstractMatrix, B::Matrix{Float64})
    C = zero_matrix(size(A, 1), size(B, 2))
    in_blocks(block -> mul!(view(C, :, block), A, view(B, :, block)), axes(B, 2), length(A))
    return C
end

"`A'A`"
function gram(A::Matrix{Float64})
    G = zero_matrix(size(A, 2), size(A, 2))
    in_blocks(axes(A, 1), length(G) ÷ 2) do block
        BLAS.syrk!('U', 'T', 1.0, view(A, block, :), 1.0, G)
    end
    return Matrix(Symmetric(G))
end

"""
    positive_factor(H)

The Cholesky factor of a positive semi-definite `H`, whose diagonal grows by the smallest of a few
relative amounts that makes it definite in floating point.
"""
function positive_factor(H::Matrix{Float64})
    for shift in (1.0e-15, 1.0e-13, 1.0e-11, 1.0e-8, 1.0e-4)
        R = copy(H)
        for i in axes(H, 1)
            R[i, i] += shift * H[i, i] + floatmin()
        end
        factor_upper!(R) && isfinite(tr(R)) && return Cholesky(R, 'U', 0)
    end
    throw(ArgumentError("the data or the penalties overflow float64: rescale them"))
end

"Overwrite the upper triangle of `R` with its Cholesky factor, and say whether there is one."
function factor_upper!(R::Matrix{Float64})
    n, definite = size(R, 1), Ref(true)
    in_blocks(1:n, n^2 ÷ 2) do block
        definite[] &= LAPACK.potrf!('U', view(R, block, block))[2] == 0
        rest = (last(block) + 1):n
        definite[] && !isempty(rest) || return
        panel = BLAS.trsm!('L', 'U', 'T', 'N', 1.0, view(R, block, block), view(R, block, rest))
        BLAS.syrk!('U', 'T', -1.0, panel, 1.0, view(R, rest, rest))
    end
    return definite[]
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

"`A = Q R` for an `A` that is not wide, with `Q` as LAPACK's reflectors for each panel of columns."
struct Householder
    factors::Matrix{Float64}
    panels::Vector{Tuple{UnitRange{Int}, Matrix{Float64}}}
end

function householder!(A::Matrix{Float64})
    m, d = size(A)
    width = clamp(isqrt(MULTIPLICATIONS_AT_ONCE ÷ 8max(m, 1)), 4, 64)
    result = Householder(A, Tuple{UnitRange{Int}, Matrix{Float64}}[])
    for start in 1:width:d
        columns = start:min(start + width - 1, d)
        _, T = LAPACK.geqrt!(view(A, start:m, columns), zeros(length(columns), length(columns)))
        push!(result.panels, (columns, T))
        reflect!(A, (last(columns) + 1):d, 'T', result, (columns, T))
    end
    return result
end

"Apply one panel's reflectors, or their transpose, to some `columns` of `C`."
function reflect!(C::Matrix{Float64}, columns, transposition::Char, qr::Householder, (panel, T))
    rows = first(panel):size(C, 1)
    V = view(qr.factors, rows, panel)
    in_blocks(columns, 2length(V)) do block
        LAPACK.gemqrt!('L', transposition, V, T, view(C, rows, block))
    end
end

"The factor `R`."
triangle(qr::Householder) = triu!(qr.factors[axes(qr.factors, 2), :])

"`Q C`, for the thin `Q`."
function expand(qr::Householder, C::Matrix{Float64})
    result = zero_matrix(size(qr.factors, 1), size(C, 2))
    result[axes(C, 1), :] = C
    foreach(panel -> reflect!(result, axes(C, 2), 'N', qr, panel), reverse(qr.panels))
    return result
end

identity_matrix(n::Int) = Matrix{Float64}(I, n, n)

"The thin factor `Q`."
orthonormal(qr::Householder) = expand(qr, identity_matrix(size(qr.factors, 2)))

"Choose columns of `C` by pivoted Gram-Schmidt, until every other is within 1 of their span."
function spanning_columns!(C::Matrix{Float64})
    chosen, squares = Int[], vec(sum(abs2, C; dims = 1))
    while maximum(squares) > 1
        checkpoint()
        push!(chosen, argmax(squares))
        direction = normalize(C[:, chosen[end]])
        squares[chosen[end]] = 0
        for j in findall(>(1), squares)
            column = view(C, :, j)
            axpy!(-dot(direction, column), direction, column)
            squares[j] = dot(column, column)
        end
    end
    return chosen
end
