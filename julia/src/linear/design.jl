# The design matrix `A`, with one sample in each row: a `Matrix`, or a `SparseDesign`. The solvers
# use only its products, its columns, and the functions of this file.

"""
The matrix `S - U V'`, for a sparse `S` that is stored both by rows and by columns. The low-rank
term holds the changes that would make `S` dense, such as centring its columns.
"""
struct SparseDesign
    rows::SparseRows{Float64}
    columns::SparseRows{Float64}
    U::Matrix{Float64}
    V::Matrix{Float64}
end

"What Python sends: a matrix, or the fields of `SparseRows` by name."
const Samples = Union{Matrix{Float64}, Dict{String, Any}}
const Design = Union{Matrix{Float64}, SparseDesign}

function transposed(S::SparseRows{Float64})
    offsets = zeros(Int, S.features + 1)
    foreach(j -> offsets[j + 2] += 1, S.indices)
    next = copy(cumsum!(offsets, offsets))
    T = SparseRows(size(S, 2), offsets, similar(S.indices), similar(S.values))
    for i in 1:size(S, 2), k in entries(S, i)
        slot = next[S.indices[k] + 1] += 1
        T.indices[slot], T.values[slot] = i - 1, S.values[k]
        k % 65536 == 0 && checkpoint()
    end
    return T
end

transposed(A::Matrix) = by_columns(reverse(size(A))...) do part, columns
    transpose!(part, view(A, columns, :))
end

transposed(A::SparseDesign) = A'

function multiply(S::SparseRows, x::Vector{Float64})
    checkpoint(length(S.values))
    return Float64[multiply_row(S, i, x) for i in 1:size(S, 2)]
end

Base.size(A::SparseDesign) = (A.columns.features, A.rows.features)
Base.size(A::SparseDesign, dimension::Int) = size(A)[dimension]
Base.adjoint(A::SparseDesign) = SparseDesign(A.columns, A.rows, A.V, A.U)
Base.:*(A::SparseDesign, x::Vector{Float64}) = multiply(A.rows, x) - A.U * (A.V' * x)

function columns_of(A::SparseDesign, kept::Vector{Int})
    columns = select_rows(A.columns, kept)
    return SparseDesign(transposed(columns), columns, A.U, A.V[kept, :])
end

function Base.Matrix(A::SparseDesign)
    M = -A.U * A.V'
    foreach(j -> add_row!(view(M, :, j), A.columns, j, 1.0), axes(M, 2))
    return M
end

"`S B`"
function multiply(S::SparseRows, B::Matrix{Float64})
    result = zeros(size(S, 2), size(B, 2))
    foreach(k -> result[:, k] = multiply(S, B[:, k]), axes(B, 2))
    return result
end

"`Diagonal(weights) * A`"
scale_rows(A::Matrix, weights::Vector{Float64}) = by_columns(size(A)...) do part, columns
    part .= view(A, :, columns) .* weights
end

function scale_rows(A::SparseDesign, weights::Vector{Float64})
    copied(S) = SparseRows(S.features, S.offsets, S.indices, copy(S.values))
    rows, columns = copied(A.rows), copied(A.columns)
    for (i, weight) in enumerate(weights), k in entries(rows, i)
        rows.values[k] *= weight
    end
    for (k, i) in enumerate(columns.indices)
        columns.values[k] *= weights[i + 1]
    end
    return SparseDesign(rows, columns, A.U .* weights, A.V)
end

"`[A column]`"
function with_column(A::Matrix, column::Vector{Float64})
    wider = columns_of(A, [axes(A, 2); 1])
    wider[:, end] = column
    return wider
end

function with_column(A::SparseDesign, column::Vector{Float64})
    m, d = size(A)
    (; offsets, indices, values) = A.columns
    all_indices = append!(copy(indices), 0:(m - 1))
    columns = SparseRows(m, [offsets; offsets[end] + m], all_indices, [values; column])
    V = zeros(d + 1, size(A.V, 2))
    V[1:d, :] = A.V
    return SparseDesign(transposed(columns), columns, A.U, V)
end

"The diagonal of `A'A`."
column_squares(A::Matrix) = vec(sum(abs2, A; dims = 1))

function column_squares(A::SparseDesign)
    S = A.columns
    cross = A.V * gram(A.U) - 2multiply(S, A.U)
    squares = Float64[sum(abs2, view(S.values, entries(S, j))) for j in 1:size(A, 2)]
    return max.(squares + vec(sum(cross .* A.V; dims = 2)), 0.0)
end

function gram(A::SparseDesign)
    S, G = A.rows, zeros(size(A, 2), size(A, 2))
    for i in 1:size(A, 1)
        checkpoint(i % 256 == 0 ? typemax(Int) : length(entries(S, i))^2)
        for k in entries(S, i)
            add_row!(view(G, :, S.indices[k] + 1), S, i, S.values[k])
        end
    end
    cross = A.V * gram(A.U) / 2 - multiply(A.columns, A.U)
    return mul!(mul!(G, cross, A.V', 1.0, 1.0), A.V, cross', 1.0, 1.0)
end

"`(I - Q Q') A`, for an orthonormal `basis` `Q` that is orthogonal to any that was removed before."
function without_span(A::Matrix, basis::Matrix{Float64})
    return isempty(basis) ? A : axpby!(1.0, A, -1.0, product(basis, product(basis', A)))
end

function without_span(A::SparseDesign, basis::Matrix{Float64})
    return SparseDesign(A.rows, A.columns, [A.U basis], [A.V multiply(A.columns, basis)])
end

"Centre `column`, and return its mean. A constant column becomes exactly zero."
function centre!(column::AbstractVector{Float64})
    checkpoint(length(column))
    mean = 0.0
    # The second pass removes the rounding error of the first, which would count towards the rank.
    for _ in 1:2
        shift = allequal(column) ? column[1] : sum(column) / length(column)
        column .-= shift
        mean += shift
    end
    return mean
end

"Return the design matrix of `X`, centred if `centre` is true, and the means that were subtracted."
function design_matrix(X::Matrix{Float64}, centre::Bool)
    A = transposed(X)
    return A, Float64[centre ? centre!(column) : 0.0 for column in eachcol(A)]
end

function design_matrix(X::Dict{String, Any}, centre::Bool)
    columns = transposed(invokelatest(Calls.inputs, X)::SparseRows{Float64})
    m, d = size(columns, 1), size(columns, 2)
    means, implicit_means = zeros(d), zeros(d, Int(centre))
    for j in 1:(centre * d)
        stored = view(columns.values, entries(columns, j))
        # A column without zeros may be so far from zero that the low-rank term would cancel it.
        if length(stored) == m
            means[j] = centre!(stored)
        else
            means[j] = implicit_means[j] = sum(stored) / m
        end
    end
    U = fill(1 / sqrt(m), m, Int(centre))
    return SparseDesign(transposed(columns), columns, U, sqrt(m) * implicit_means), means
end
