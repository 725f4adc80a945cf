# Solving `(A'A / divisor + Diagonal(diagonal)) u = v`.

"Beyond this many columns, the Gram matrix of a sparse design is never formed."
const LARGEST_GRAM = 2000
const MAX_KRYLOV_STEPS = 2000

has_gram(::AbstractMatrix) = true
has_gram(A::SparseDesign) = size(A, 2) <= LARGEST_GRAM

"`A'A / divisor + Diagonal(diagonal)`"
function gram(A::Design, divisor::Real, diagonal::Vector{Float64})
    G = gram(A)
    G ./= divisor
    for i in eachindex(diagonal)
        G[i, i] += diagonal[i]
    end
    return G
end

"`A'A / divisor + Diagonal(diagonal)`, used through products. `jacobi` is its diagonal."
struct ImplicitGram
    A::SparseDesign
    divisor::Float64
    diagonal::Vector{Float64}
    jacobi::Vector{Float64}
end

const NormalSolver = Union{Cholesky{Float64, Matrix{Float64}}, ImplicitGram}

"A factorization or an iterative solver `F` for the equations, with which `u = F \\ v`."
function normal_solver(A::Design, divisor::Real, diagonal::Vector{Float64})
    has_gram(A) && return positive_factor(gram(A, divisor, diagonal))
    squares = column_squares(A) / divisor
    # Like the shift in `positive_factor`, this keeps dependent columns from making them singular.
    shifted = diagonal + 1.0e-14 * squares
    return ImplicitGram(A, divisor, shifted, without_zeros(squares + shifted))
end

"Replace zeros, which come from empty columns, by ones, so that the values can be divided by."
without_zeros(values::Vector{Float64}) = replace(values, 0.0 => 1.0)

"Preconditioned conjugate gradients. Every caller refines the result, and checks its duality gap."
function Base.:\(H::ImplicitGram, v::Vector{Float64})
    u, residual, p = zero(v), copy(v), v ./ H.jacobi
    squared = dot(residual, p)
    enough = 1.0e-16 * squared
    for _ in 1:MAX_KRYLOV_STEPS
        squared > enough || break
        checkpoint()
        Hp = H.A' * (H.A * p) ./ H.divisor .+ H.diagonal .* p
        step = squared / dot(p, Hp)
        u .+= step .* p
        residual .-= step .* Hp
        direction = residual ./ H.jacobi
        previous, squared = squared, dot(residual, direction)
        p .= direction .+ squared / previous .* p
    end
    return u
end

"A `normal_solver` for `A Diagonal(D)⁻¹ A' / divisor + Diagonal(diagonal)`, for use if `A` is wide."
function kernel_solver(A::Design, D::Vector{Float64}, divisor::Real, diagonal::Vector{Float64})
    return normal_solver(scale_rows(transposed(A), 1 ./ sqrt.(D)), divisor, diagonal)
end
