"""
    recover_linear(data, order, y)

Minimise `Σ (⟨Aᵢ, M⟩ - yᵢ)² / 2m` over symmetric `M`. The type of `data` says what the `Aᵢ` are: see
`measurements`.
"""
function recover_linear(data::Array, order::Int, y::Vector{Float64})
    matrix, residual, removable = fit_linear(measurements(data, order), y)
    m = length(y)
    return (; matrix, objective = sum(abs2, residual) / 2m, optimality = sum(abs2, removable) / 2m)
end

"""
    spectral_start(noise, data, y)

A starting factor with the shape of `noise`: the leading eigenvectors of `Σ yᵢ Aᵢ`, scaled to match
`y`. A little `noise` keeps it off the saddle points where a symmetry in the data would trap it.
Also returns `slope`, the scale against which a gradient counts as small.
"""
function spectral_start(noise::Matrix{Float64}, data::Array, y::Vector{Float64})
    order = size(noise, 2)
    A = measurements(data, order)
    S = measure_adjoint(A, y, identity_matrix(order))
    all(isfinite, S) || throw(ArgumentError("the measurements overflow float64: rescale them"))
    iszero(S) && return (; factor = zero(noise), slope = 0.0)
    values, vectors = leading_eigenpairs(S / norm(S), permutedims(noise))
    U = permutedims(vectors) .* sqrt.(max.(values, 0.0)) + 0.05 / norm(noise) * noise
    U *= sqrt(norm(y) / norm(measure(A, U, U)))
    return (; factor = U, slope = 2norm(S) * norm(U) / length(y))
end

"`eigen` cannot be interrupted, and takes about a tenth of a second at this order."
const LARGEST_EIGENPROBLEM = 800

"One leading eigenpair for each column of `start`. A large `S` gets block Krylov estimates."
function leading_eigenpairs(S::Matrix{Float64}, start::Matrix{Float64})
    order, rank = size(start)
    depth = clamp(LARGEST_EIGENPROBLEM ÷ rank, 2, 40)
    if order <= max(LARGEST_EIGENPROBLEM, depth * rank)
        values, vectors = eigen(Symmetric(S), (order - rank + 1):order)
        return values, vectors
    end
    blocks = [start]
    for _ in 2:depth
        push!(blocks, orthonormal(householder!(product(S, blocks[end]))))
    end
    basis = orthonormal(householder!(reduce(hcat, blocks)))
    small = Symmetric(product(basis', product(S, basis)))
    values, vectors = eigen(small, (size(small, 1) - rank + 1):size(small, 1))
    return values, product(basis, vectors)
end

"""
    recover_factor!(U, data, y, threshold, steps)

Minimise `Σ (⟨Aᵢ, U'U⟩ - yᵢ)² / 2m` by trust-region Newton steps, until the norm of the gradient,
`optimality`, is at most `threshold`.
"""
function recover_factor!(
    U::Matrix{Float64},
    data::Array,
    y::Vector{Float64},
    threshold::Float64,
    steps::Int,
)
    A, m = measurements(data, size(U, 2)), length(y)
    r = measure(A, U, U) - y
    gradient = 2 / m * measure_adjoint(A, r, U)
    radius, iterations, stalled = norm(U), 0, false
    while norm(gradient) > threshold && iterations < steps && !stalled
        iterations += 1
        step, predicted = truncated_newton(hessian_product(A, U, r), gradient, radius)
        # The decrease comes from the change in the residual, so that it does not cancel.
        change = measure(A, 2U + step, step)
        agreement = -dot(change, r + change / 2) / m / predicted
        if agreement > 0.1
            U .+= step
            r = measure(A, U, U) - y
            gradient = 2 / m * measure_adjoint(A, r, U)
        end
        if agreement > 0.75
            radius = max(radius, 2norm(step))
        elseif !(agreement > 0.25)
            radius = norm(step) / 4
        end
        stalled = !(norm(step) > eps() * norm(U))
    end
    optimality = norm(gradient)
    converged = optimality <= threshold
    return (; objective = dot(r, r) / 2m, optimality, iterations, converged, stalled)
end

"The function `V -> ∇²f V` at `U`, where the residual is `r`."
function hessian_product(A, U, r)
    m = length(r)
    return V -> 2 / m * (measure_adjoint(A, 2measure(A, U, V), U) + measure_adjoint(A, r, V))
end

const MAX_CONJUGATE_STEPS = 250

"""
    truncated_newton(hessian, g, radius)

Steihaug's conjugate gradients on `g's + s'Hs / 2` with `‖s‖ ≤ radius`: the step, and the decrease
that it gives. It follows negative curvature to the boundary, which is how saddle points are left.
"""
function truncated_newton(hessian, g, radius)
    s, residual, p = zero(g), -g, -g
    squared = dot(g, g)
    enough = 1.0e-4 * squared
    for _ in 1:MAX_CONJUGATE_STEPS
        checkpoint()
        Hp = hessian(p)
        curvature, along, length2 = dot(p, Hp), dot(s, p), dot(p, p)
        boundary = (sqrt(along^2 + length2 * max(radius^2 - dot(s, s), 0.0)) - along) / length2
        t = curvature > 0 ? min(squared / curvature, boundary) : boundary
        s .+= t .* p
        residual .-= t .* Hp
        previous, squared = squared, dot(residual, residual)
        (t == boundary || squared <= enough) && break
        p .= residual .+ squared / previous .* p
    end
    return s, (dot(residual, s) - dot(g, s)) / 2
end
