"""
`Σ max(1 - Z x - y b, 0) + l1 ‖x‖₁ + l2 ‖x‖²`: `m` times the hinge objective. Row `i` of `Z` is
`yᵢ aᵢ`, where the samples `aᵢ` are centred by `means`. Without an intercept, `y` is zero here.
"""
struct Hinge{D <: Design}
    Z::D
    means::Vector{Float64}
    y::Vector{Float64}
    l1::Float64
    l2::Float64
end

function primal_value(problem::Hinge, x, b)
    (; Z, y, l1, l2) = problem
    return sum(max.(1 .- Z * x .- y .* b, 0.0)) + sum(penalty.(x, l1, l2))
end

"A lower bound on the minimum: the dual objective at a feasible point near the multipliers `α`."
function dual_value(problem::Hinge, multipliers)
    (; Z, y, l1, l2) = problem
    α = min.(multipliers, 1.0)
    if l1 == l2 == 0
        # Project onto Z'α = 0, in a norm that moves α least near 0 and 1, to keep it feasible.
        weights = sqrt.(α .* (1 .- α) .+ eps()^2)
        offsets = norm(weights) * abs.([problem.means; 0.0])
        space = column_space(scale_rows(with_column(Z, y), weights), offsets)
        scaled = reject(space, α ./ weights)
        α = weights .* scaled
        orthogonal = leakage(space, scaled) <= 1.0e-12 * dot(scaled, scaled)
        return orthogonal && all(value -> -1.0e-12 <= value <= 1 + 1.0e-12, α) ? sum(α) : 0.0
    end
    imbalance = dot(y, α)
    heavier = y .* imbalance .> 0
    α[heavier] .*= 1 - abs(imbalance) / sum(α[heavier])
    c = Z' * α
    l2 > 0 && return sum(α) - sum(conjugate.(c, l1, l2))
    return sum(α) * min(1.0, l1 / norm(c, Inf))
end

"""
    hinge(X, labels, l1, l2, fit_intercept, tol, steps)

Minimise `Σ max(1 - labelsᵢ (Xᵢ'x + b), 0) / m + l1 ‖x‖₁ + l2 ‖x‖²` for labels of ±1.
`optimality` is the duality gap.
"""
function hinge(
    X::Samples,
    labels::Vector{Float64},
    l1::Float64,
    l2::Float64,
    fit_intercept::Bool,
    tol::Float64,
    steps::Int,
)
    A, means = design_matrix(X, fit_intercept)
    m, d = size(A)
    length(labels) == m || throw(DimensionMismatch("the samples and labels differ in number"))
    problem = Hinge(scale_rows(A, labels), means, fit_intercept .* labels, m * l1, m * l2)
    point = starting_point(problem)
    # Late iterates can be spoilt by rounding, so the best point and the best bound are each kept.
    coefficients, offset = zeros(d), 0.0
    objective, bound = Float64(m), 0.0
    iterations, converged, stalled = 0, false, false
    while iterations < steps && !converged && !stalled
        iterations += 1
        stalled = !interior_step!(point, problem)
        bound = max(bound, dual_value(problem, point.dual[1:m]))
        x, b = sparse_coefficients(point, problem, bound), point.x[end]
        value = primal_value(problem, x, b)
        if value < objective
            coefficients, offset, objective = x, b, value
        end
        converged = gap_closed(objective - bound, objective, m, tol)
        stalled |= dot(point.primal, point.dual) < 1.0e-18 * objective
    end
    objective, optimality = objective / m, max(objective - bound, 0.0) / m
    intercept = offset - dot(means, coefficients)
    return (; objective, optimality, iterations, converged, stalled, coefficients, intercept)
end

"""
The coefficients, with exact zeros where the multipliers show that the ℓ1 penalty makes them zero,
unless those zeros would more than double the gap to the lower `bound`.
"""
function sparse_coefficients(point, problem::Hinge, bound)
    x, b = point.x[1:(end - 1)], point.x[end]
    problem.l1 > 0 || return x
    value = primal_value(problem, x, b)
    _, _, u, v = blocks(point.dual, problem)
    sparse = @. ifelse(abs(x) * problem.l1 / value < 1.0e-3 * min(u, v) / problem.l1, 0.0, x)
    return primal_value(problem, sparse, b) - value <= value - bound ? sparse : x
end
