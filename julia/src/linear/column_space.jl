# Least squares without a penalty. The result of `column_space(A, offsets)` has these methods:
#
#   shortest_solution(space, v)   the x of least norm that minimises ‖A x - v‖
#   reject(space, v)              the component of v that is orthogonal to the columns
#   leakage(space, r)             for r = reject(space, v), a bound on the squared norm of the
#                                 component that an inexact solve has left in the column space
#
# `offsets` holds the norm of what centring subtracted from each column. The data were rounded
# before centring, and columns that differ only by that rounding error count as dependent.

"A bound on the norm of each column's rounding error, from the data or from a factorization."
function rounding_errors(A::Design, offsets::Vector{Float64})
    lengths = sqrt.(column_squares(A))
    return without_zeros(eps() * (maximum(size(A)) * lengths + 4 * (lengths + offsets)))
end

"An orthonormal `basis` of the columns, with `A[:, chosen] = basis * R * Diagonal(units[chosen])`."
struct ColumnSpace
    A::Matrix{Float64}
    units::Vector{Float64}
    chosen::Vector{Int}
    basis::Matrix{Float64}
    R::UpperTriangular{Float64, Matrix{Float64}}
end

function column_space(A::Matrix{Float64}, offsets::Vector{Float64})
    m, d = size(A)
    # In units of its rounding error, an independent column is further than 1 from the others' span.
    units = rounding_errors(A, offsets)
    if d > m
        chosen = spanning_columns!(divide_columns(A, units))
        qr = householder!(divide_columns(columns_of(A, chosen), units[chosen]))
        return ColumnSpace(A, units, chosen, orthonormal(qr), UpperTriangular(triangle(qr)))
    end
    outer = householder!(divide_columns(A, units))
    R = triangle(outer)
    if d == 0 || LAPACK.trcon!('1', 'U', 'N', R) * opnorm(R, 1) > d
        return ColumnSpace(A, units, 1:d, orthonormal(outer), UpperTriangular(R))
    end
    chosen = spanning_columns!(copy(R))
    inner = householder!(R[:, chosen])
    basis = expand(outer, orthonormal(inner))
    return ColumnSpace(A, units, chosen, basis, UpperTriangular(triangle(inner)))
end

reject(space::ColumnSpace, v::Vector{Float64}) = v - space.basis * (space.basis' * v)
leakage(::ColumnSpace, r::Vector{Float64}) = 0.0

function shortest_solution(space::ColumnSpace, v::Vector{Float64})
    (; A, units, chosen, basis, R) = space
    basic = zeros(size(A, 2))
    basic[chosen] = (R \ (basis' * v)) ./ units[chosen]
    0 < length(chosen) < size(A, 2) || return basic

    # The least-norm solution of `basis' A x = basis' v`. QR is most accurate with long rows first.
    B = product(A', basis)
    lengths = vec(sqrt.(sum(abs2, B; dims = 2)))
    order = filter(j -> lengths[j] > units[j], sortperm(lengths; rev = true))
    qr = householder!(B[order, :])
    L = LowerTriangular(permutedims(triangle(qr)))
    x = zero(basic)
    any(iszero, diag(L)) && return basic
    for _ in 1:2
        x[order] += vec(expand(qr, reshape(L \ (basis' * (v - A * x)), :, 1)))
    end
    # The rounding error of huge columns can outweigh tiny ones. A good fit then beats a small norm.
    allowed = (1 + 1.0e-7) * sum(abs2, v - A * basic) + 1.0e-13 * dot(v, v)
    return sum(abs2, v - A * x) <= allowed ? x : basic
end

"The column space of a sparse `A`, used through products. `noise` is its relative rounding error."
struct KrylovSpace
    A::SparseDesign
    squares::Vector{Float64}
    noise::Float64
end

"With columns of unit norm, smaller singular values count as zero. `leakage` needs such a floor."
const LEAST_SINGULAR_VALUE = 1.0e-6

function column_space(A::SparseDesign, offsets::Vector{Float64})
    lengths = sqrt.(column_squares(A))
    varies = lengths .> 4eps() * offsets
    noise = 4eps() * maximum(1 .+ offsets[varies] ./ lengths[varies]; init = 0.0)
    return KrylovSpace(scale_rows(A', Float64.(varies))', without_zeros(lengths.^2), noise)
end

leakage(space::KrylovSpace, r::Vector{Float64}) = min(leakage(space, r, space.A' * r), r'r)

function leakage(space::KrylovSpace, r, slope)
    excess = sqrt(dot(slope, slope ./ space.squares)) - space.noise * norm(r)
    return (max(excess, 0.0) / LEAST_SINGULAR_VALUE)^2
end

reject(space::KrylovSpace, v::Vector{Float64}) = v - space.A * shortest_solution(space, v)

function shortest_solution(space::KrylovSpace, v::Vector{Float64})
    (; A, squares) = space
    # Preconditioning loses the least-norm property, so it is used only if plain steps are too slow.
    x = zeros(size(A, 2))
    conjugate_steps!(x, space, v, identity) && return x
    if has_gram(A)
        factor = normal_solver(A, 1, LEAST_SINGULAR_VALUE^2 * squares)
        conjugate_steps!(x, space, v, slope -> factor \ slope) && return x
    end
    any(_ -> conjugate_steps!(x, space, v, slope -> slope ./ squares), 1:5)
    return x
end

"Conjugate gradients for least squares (CGLS), from `x`. Return whether they converged."
function conjugate_steps!(x, space::KrylovSpace, v, precondition)
    (; A) = space
    r = v - A * x
    p, squared = zero(x), 1.0
    floor = 1.0e-17 * dot(v, v)
    for _ in 1:MAX_KRYLOV_STEPS
        checkpoint()
        slope = A' * r
        leakage(space, r, slope) <= 1.0e-13 * dot(r, r) + floor && return true
        direction = precondition(slope)
        previous, squared = squared, dot(slope, direction)
        p .= direction .+ squared / previous .* p
        Ap = A * p
        # A direction that the columns hardly span would fit rounding error, with huge coefficients.
        norm(Ap) > LEAST_SINGULAR_VALUE / 100 * sqrt(dot(p, space.squares .* p)) || break
        step = dot(slope, p) / dot(Ap, Ap)
        x .+= step .* p
        r .-= step .* Ap
    end
    return false
end
