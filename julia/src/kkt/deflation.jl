"""
A preconditioner that all samples share. With many more variables than quadratic rows, a few
directions of `C'C` are far stiffer than the rest of the Hessian. For `U = C'Q`, where the
orthonormal `Q` nearly spans the leading left singular vectors of `C`, `(I + U U')⁻¹ = I - Σ w w'`
over the `directions`. With none, it is the identity.
"""
struct Deflation{T}
    directions::Vector{Vector{T}}
    basis::Vector{Vector{T}}
    spare::Vector{T}
end

Deflation{T}() where {T} = Deflation{T}([], [], [])

const MOST_DEFLATED = 6

function Deflation(energy::TermSumEnergy{T}) where {T}
    n = size(energy.A.value, 2)
    rows = energy.quadratic === nothing ? 0 : length(energy.quadratic.residual)
    count = n > 2 * rows ? min(rows, MOST_DEFLATED) : 0
    vectors(size::Int) = Vector{T}[zeros(T, size) for _ in 1:count]
    return Deflation{T}(vectors(n), vectors(rows), zeros(T, n))
end

function share!(deflation::Deflation{T}, energy::TermSumEnergy{T}) where {T}
    (; directions, basis) = deflation
    isempty(directions) && return nothing
    C = (energy.quadratic::Quadratic{T}).C.value
    foreach(k -> copyto!(directions[k], view(C, k, :)), eachindex(directions))
    # Subspace iteration.
    for _ in 1:2, (k, q) in enumerate(basis)
        product!(q, C, directions[k])
        foreach(j -> combine!(q, q, -inner(q, basis[j]), basis[j]), 1:(k - 1))
        q ./= max(magnitude(q), floatmin(T))
        add_transposed!(fill!(directions[k], 0), C, q)
    end
    # Sherman and Morrison's formula, for one column of `U` after another.
    for (k, u) in enumerate(directions)
        w = precondition!(deflation.spare, deflation, u, k - 1)
        u .= w ./ sqrt(1 + abs(inner(u, w)))
    end
    return nothing
end

"`M⁻¹ x`, which is `x` itself or is written to `out`."
function precondition!(out::Vector, deflation::Deflation, x, count = length(deflation.directions))
    count == 0 && return x
    copyto!(out, x)
    for w in view(deflation.directions, 1:count)
        combine!(out, out, -inner(w, x), w)
    end
    return out
end
