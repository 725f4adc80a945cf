"""
An iterate of Mehrotra's predictor-corrector method for a `Hinge`, written as

    minimise  Σ ξ + l1 Σ (p + n) + l2 ‖x‖²   with   Z x + y b + ξ - s = 1,   x = p - n.

`x` ends with `b`. `primal = [s; ξ; p; n]` and its multipliers `dual = [α; β; u; v]` stay positive.
Without an ℓ1 penalty, `p`, `n`, `u` and `v` are empty.
"""
struct InteriorPoint
    x::Vector{Float64}
    primal::Vector{Float64}
    dual::Vector{Float64}
end

function starting_point(problem::Hinge)
    m, d = size(problem.Z)
    weight = max(problem.l1, 1.0)
    split = problem.l1 > 0 ? 2d : 0
    primal = [fill(2.0, 2m); fill(1 / weight, split)]
    dual = [fill(0.5, 2m); fill(weight, split)]
    return InteriorPoint(zeros(d + 1), primal, dual)
end

"Split a vector that is laid out like `primal` or `dual` into its four parts."
function blocks(values::Vector{Float64}, problem::Hinge)
    m = length(problem.y)
    split = length(values) ÷ 2 + m
    return values[1:m], values[(m + 1):2m], values[(2m + 1):split], values[(split + 1):end]
end

"""
The Newton equations once the positive variables are eliminated,

    D dx - Z'dα = f,   -y'dα = g,   Z dx + y db + E dα = h,

with diagonal `D` and `E`, solved over the features or over the samples, whichever are fewer.
"""
struct ReducedSystem{H <: Hinge}
    problem::H
    D::Vector{Float64}
    E::Vector{Float64}
    factor::NormalSolver
end

is_wide(problem::Hinge) = size(problem.Z, 2) > size(problem.Z, 1) && problem.l1 + problem.l2 > 0

function ReducedSystem(problem::Hinge, D, E)
    (; Z, y) = problem
    factor = if is_wide(problem)
        kernel_solver(Z, D, 1, E)
    else
        normal_solver(scale_rows(with_column(Z, y), 1 ./ sqrt.(E)), 1, [D; 0.0])
    end
    return ReducedSystem(problem, D, E, factor)
end

function eliminate(system::ReducedSystem, f, g, h)
    (; problem, D, E, factor) = system
    (; Z, y) = problem
    checkpoint()
    if is_wide(problem)
        dα, border = factor \ (h - Z * (f ./ D)), factor \ y
        db = iszero(y) ? 0.0 : (g + dot(y, dα)) / dot(y, border)
        dα -= db * border
        return (f + Z' * dα) ./ D, db, dα
    end
    dx = factor \ [f + Z' * (h ./ E); g + dot(y, h ./ E)]
    db = pop!(dx)
    return dx, db, (h - Z * dx - y * db) ./ E
end

"Solve with one step of iterative refinement, since `D` and `E` come to span many magnitudes."
function solve_refined(system::ReducedSystem, f, g, h)
    (; problem, D, E) = system
    (; Z, y) = problem
    dx, db, dα = eliminate(system, f, g, h)
    residuals = (f - D .* dx + Z' * dα, g + dot(y, dα), h - Z * dx - y * db - E .* dα)
    return (dx, db, dα) .+ eliminate(system, residuals...)
end

"The Newton direction towards feasibility that changes `primal .* dual` by `change`."
function newton_direction(point::InteriorPoint, system::ReducedSystem, change)
    (; problem) = system
    (; Z, y, l1, l2) = problem
    x, b = point.x[1:(end - 1)], point.x[end]
    s, ξ, p, n = blocks(point.primal, problem)
    α, β, u, v = blocks(point.dual, problem)
    cs, cξ, cp, cn = blocks(change, problem)

    β_residual = 1 .- α .- β
    f = Z' * α - 2l2 * x
    h = (1 .- Z * x .- y .* b .- ξ .+ s) - (cξ - ξ .* β_residual) ./ β + cs ./ α
    # With an ℓ1 penalty, (v - u) / 2 is its subgradient, and moves by (dx - drift) / spread.
    l1_residual = l1 .- (u + v) ./ 2
    spread = p ./ u + n ./ v
    drift = (cp - p .* l1_residual) ./ u - (cn - n .* l1_residual) ./ v
    if l1 > 0
        drift += p - n - x
        f += drift ./ spread - (v - u) / 2
    end
    dx, db, dα = solve_refined(system, f, dot(y, α), h)
    shift = l1 > 0 ? (dx - drift) ./ spread : Float64[]
    dual = [dα; β_residual - dα; l1_residual - shift; l1_residual + shift]
    return InteriorPoint([dx; db], (change - point.primal .* dual) ./ point.dual, dual)
end

"The longest step along `direction`, up to `limit`, that keeps `point` non-negative."
function step_to_boundary(point::InteriorPoint, direction::InteriorPoint, limit)
    decline(values, changes) = maximum(-changes ./ values)
    fastest = max(decline(point.primal, direction.primal), decline(point.dual, direction.dual))
    return 1 / max(fastest, 1 / limit)
end

"Take one predictor-corrector step, and say whether that was possible."
function interior_step!(point::InteriorPoint, problem::Hinge)
    s, ξ, p, n = blocks(point.primal, problem)
    α, β, u, v = blocks(point.dual, problem)
    D = fill(2problem.l2, size(problem.Z, 2))
    if problem.l1 > 0
        D += 1 ./ (p ./ u + n ./ v)
    end
    system = ReducedSystem(problem, D, ξ ./ β + s ./ α)

    products = point.primal .* point.dual
    predictor = newton_direction(point, system, -products)
    step = step_to_boundary(point, predictor, 1.0)
    reached = dot(point.primal + step * predictor.primal, point.dual + step * predictor.dual)
    target = (reached / sum(products))^3 * sum(products) / length(products)
    second_order = (step > 0.1 ? 1.0 : step) * predictor.primal .* predictor.dual
    direction = newton_direction(point, system, target .- products .- second_order)
    step = 0.99 * step_to_boundary(point, direction, 1 / 0.99)
    step > 1.0e-12 && all(isfinite, direction.x) || return false
    point.x .+= step .* direction.x
    point.primal .+= step .* direction.primal
    point.dual .+= step .* direction.dual
    return true
end
