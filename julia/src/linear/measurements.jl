# A measurement of a symmetric matrix M is ⟨Aᵢ, M⟩ for a symmetric Aᵢ. Factors are stored
# transposed, so M = U'U. Each kind of measurement has three methods:
#
#   measure(A, U, V)           ⟨Aᵢ, U'V⟩ for each i
#   measure_adjoint(A, r, U)   U Σ rᵢ Aᵢ
#   fit_linear(A, y)           the least-norm M that minimises Σ (⟨Aᵢ, M⟩ - yᵢ)², its residual, and
#                              the part of the residual that a change of M could still remove

"Any `Aᵢ`, flattened into column `i`."
struct Matrices
    columns::Matrix{Float64}
    order::Int
end

"`Aᵢ = aᵢ aᵢ'`, with `aᵢ` in column `i`."
struct OuterProducts
    columns::Matrix{Float64}
    order::Int
end

"Measurement `i` is the entry of `M` whose row and column, counted from zero, are in column `i`."
struct Entries
    columns::Matrix{Int}
    order::Int
end

measurements(A::Array{Float64, 3}, d) = Matrices(reshape(A, d^2, :), d)
measurements(A::Matrix{Float64}, d) = OuterProducts(A, d)
measurements(A::Matrix{Int}, d) = Entries(A .+ 1, d)

symmetric_part(M) = (M + M') / 2

measure(A::Matrices, U, V) = A.columns' * vec(symmetric_part(U' * V))
measure(A::OuterProducts, U, V) = vec(sum((U * A.columns) .* (V * A.columns); dims = 1))

function measure(A::Entries, U, V)
    return map(eachcol(A.columns)) do entry
        i, j = entry
        total = 0.0
        for k in axes(U, 1)
            total += U[k, i] * V[k, j] + U[k, j] * V[k, i]
        end
        total / 2
    end
end

measure_adjoint(A::Matrices, r, U) = U * symmetric_part(reshape(A.columns * r, A.order, A.order))
measure_adjoint(A::OuterProducts, r, U) = ((U * A.columns) .* r') * A.columns'

function measure_adjoint(A::Entries, r, U)
    result = zero(U)
    for (weight, (i, j)) in zip(r, eachcol(A.columns)), k in axes(U, 1)
        result[k, i] += weight * U[k, j] / 2
        result[k, j] += weight * U[k, i] / 2
    end
    return result
end

coefficient(A::Matrices, k, i, j) = A.columns[i + (j - 1) * A.order, k]
coefficient(A::OuterProducts, k, i, j) = A.columns[i, k] * A.columns[j, k]

function fit_linear(A::Union{Matrices, OuterProducts}, y)
    # Coordinates in an orthonormal basis of the symmetric matrices.
    pairs = [(i, j, i == j ? 0.5 : sqrt(0.5)) for j in 1:A.order for i in 1:j]
    design = zeros(length(y), length(pairs))
    for (column, (i, j, weight)) in zip(eachcol(design), pairs)
        checkpoint()
        entry(k) = weight * (coefficient(A, k, i, j) + coefficient(A, k, j, i))
        map!(entry, column, eachindex(y))
    end
    space = column_space(design, zeros(length(pairs)))
    x = shortest_solution(space, y)
    M = zeros(A.order, A.order)
    for ((i, j, weight), value) in zip(pairs, x)
        M[i, j] += weight * value
        M[j, i] += weight * value
    end
    residual = design * x - y
    return M, residual, residual + reject(space, y)
end

function fit_linear(A::Entries, y)
    cells = [CartesianIndex(i, j) for (i, j) in eachcol(A.columns)]
    function cell_means(values)
        sums, counts = zeros(A.order, A.order), zeros(A.order, A.order)
        for (cell, value) in zip(cells, values)
            sums[cell] += value
            counts[cell] += 1
        end
        return (sums + sums') ./ max.(counts + counts', 1)
    end
    M = cell_means(y)
    residual = M[cells] - y
    return M, residual, cell_means(residual)[cells]
end
