"""
`Σ max(1 - Z x - y b, 0) + l1 ‖x‖₁ + l2 ‖x‖²`: `m` times the hinge objective, where row `i` of `Z` is
`yᵢ aᵢ`. Without an intercept, `y` is zero here.
"""
struct Hinge
    Z::Matrix{Float64}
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
        # The dual asks for Z'α = 0. Multipliers near a bound move least, so as to stay inside.
        room = sqrt.(α .* (1 .- α) .+ eps()^2)
        α = room .* reject(ColumnSpace([Z y] .* room), α ./ room)
        return all(value -> -1.0e-12 <= value <= 1 + 1.0e-12, α) ? sum(α) : 0.0
    end
    imbalance = dot(y, α)
    heavier = y .* imbalance .> 0
    α[heavier] .*= 1 - abs(imbalance) / sum(α[heavier])
    c = Z' * α
    l2 > 0 && return sum(α) - sum(conjugate.(c, l1, l2))
    return sum(α) * min(1.0, l1 / norm(c, Inf))
end

"""
    hinge!(state, X, labels, l1, l2, fit_intercept, tol, steps)

Minimise `Σ max(1 - labelsᵢ (Xᵢ'x + b), 0) / m + l1 ‖x‖₁ + l2 ‖x‖²` for labels of ±1, from a `state`
made by `hinge_start`. `optimality` is the duality gap.
"""
function hinge!(
    state::Vector{Float64},
    X::Matrix{Float64},
    labels::Vector{Float64},
    l1::Float64,
    l2::Float64,
    fit_intercept::Bool,
    tol::Float64,
    steps::Int,
)
    d, m = size(X)
    length(labels) == m || throw(DimensionMismatch("the samples and labels differ in number"))
    A, means = centred_rows(X, fit_intercept)
    problem = Hinge(A .*= labels, fit_intercept .* labels, m * l1, m * l2)
    # Late iterates can be spoilt by rounding, so the best point and bound are kept apart.
    best, rest = view(state, 1:(d + 1)), view(state, (d + 3):length(state))
    point = InteriorPoint(rest, d)
    objective, bound = primal_value(problem, best[1:d], best[end]), state[d + 2]
    iterations, converged, stalled = 0, false, false
    while iterations < steps && !converged && !stalled
        iterations += 1
        stalled = !interior_step!(point, problem)
        bound = max(bound, dual_value(problem, point.dual[1:m]))
        x, b = sparse_coefficients(point, problem, bound), point.x[end]
        value = primal_value(problem, x, b)
        if value < objective
            objective = value
            best .= [x; b]
        end
        converged = gap_closed(objective - bound, objective, m, tol)
        stalled |= dot(point.primal, point.dual) < 1.0e-18 * objective
    end
    state[d + 2] = bound
    rest .= [point.x; point.primal; point.dual]
    coefficients = best[1:d]
    return (;
        objective = objective / m,
        optimality = max(objective - bound, 0.0) / m,
        iterations,
        converged,
        stalled,
        coefficients,
        intercept = best[end] - dot(means, coefficients),
    )
end

"The first `state` of `hinge!`: the best point, the best bound, and an `InteriorPoint`."
function hinge_start(d::Int, m::Int, l1::Float64)
    split = l1 > 0 ? 2d : 0
    primal = [fill(2.0, 2m); fill(1 / max(m * l1, 1.0), split)]
    dual = [fill(0.5, 2m); fill(max(m * l1, 1.0), split)]
    return [zeros(2d + 3); primal; dual]
end

"""
The coefficients, with exact zeros where the multipliers show that the ℓ1 penalty holds them, unless
those zeros would more than double the distance to the lower `bound`.
"""
function sparse_coefficients(point, problem::Hinge, bound)
    x, b = point.x[1:(end - 1)], point.x[end]
    problem.l1 > 0 || return x
    value = primal_value(problem, x, b)
    _, _, u, v = blocks(point.dual, problem)
    sparse = @. ifelse(abs(x) * problem.l1 / value < 1.0e-3 * min(u, v) / problem.l1, 0.0, x)
    return primal_value(problem, sparse, b) - value <= value - bound ? sparse : x
end
