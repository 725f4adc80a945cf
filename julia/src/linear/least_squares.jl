"`‖A x - y‖² / 2m + Σ l1ⱼ |xⱼ| + Σ l2ⱼ xⱼ²`, where every feature has a positive penalty."
struct Penalised
    A::Matrix{Float64}
    y::Vector{Float64}
    l1::Vector{Float64}
    l2::Vector{Float64}
end

penalty(x, l1, l2) = l1 * abs(x) + l2 * x^2

"The convex conjugate of `penalty`. Where `l2` is zero, the caller keeps `|c| ≤ l1`."
conjugate(c, l1, l2) = l2 > 0 ? max(abs(c) - l1, 0.0)^2 / 4l2 : 0.0

"Whether a duality gap meets `tol`, or is the rounding of a problem whose loss at zero is `scale`."
gap_closed(gap, objective, scale, tol) = gap <= tol * objective + 1.0e-15 * scale

"""
    certify(problem, x)

The objective, the duality gap and the correlations `c = A'r / m`, where `r = y - A x`. The dual
point is `s r / m`, with the largest `s ≤ 1` that makes it feasible.
"""
function certify(problem::Penalised, x)
    (; A, y, l1, l2) = problem
    r = y - A * x
    c = A' * r / length(y)
    s = 1.0
    for j in eachindex(c)
        if l2[j] == 0 && abs(c[j]) > l1[j]
            s = min(s, l1[j] / abs(c[j]))
        end
    end
    objective = dot(r, r) / 2length(y)
    gap = (1 - s)^2 * objective
    for j in eachindex(c)
        cost = penalty(x[j], l1[j], l2[j])
        objective += cost
        gap += cost + conjugate(s * c[j], l1[j], l2[j]) - s * c[j] * x[j]
    end
    return objective, max(gap, 0.0), c
end

"With `B = A / √(2 l2)`, factor `B B' / m + I`: the small side of a ridge problem that is wide."
function kernel_factor(A, l2)
    m = size(A, 1)
    return positive_factor(gram(permutedims(A) ./ sqrt.(2 .* l2), m, ones(m)))
end

"One Newton step on a ridge problem: the first solves it, and later ones remove rounding."
function ridge_step!(x, problem::Penalised, c)
    (; A, y, l2) = problem
    m = length(y)
    if length(x) <= m
        x .+= positive_factor(gram(A, m, 2l2)) \ (c - 2 .* l2 .* x)
    else
        x .= (A' * (kernel_factor(A, l2) \ y)) ./ (2m .* l2)
    end
    return x
end

function minimise!(x, problem::Penalised, scale, tol, steps)
    objective, gap, c = certify(problem, x)
    iterations, stalled = 0, false
    # A warm start always takes a step: the gap bounds the error of `x` by its square root only.
    while !isempty(x) && iterations < steps && !stalled
        iszero(problem.l1) ? ridge_step!(x, problem, c) : lasso_step!(x, problem, c)
        previous_objective, previous_gap = objective, gap
        objective, gap, c = certify(problem, x)
        iterations += 1
        gap_closed(gap, objective, scale, tol) && break
        stalled = objective >= previous_objective && gap >= previous_gap
    end
    return gap, iterations, stalled
end

"""
    least_squares!(x, X, targets, l1, l2, fit_intercept, tol, steps)

Minimise `‖X'x + b - targets‖² / 2m + Σ l1ⱼ |xⱼ| + Σ l2ⱼ xⱼ²` from `x`. `optimality` is the duality
gap. Features without a penalty are projected out first, and get the shortest solution.
"""
function least_squares!(
    x::Vector{Float64},
    X::Matrix{Float64},
    targets::Vector{Float64},
    l1::Vector{Float64},
    l2::Vector{Float64},
    fit_intercept::Bool,
    tol::Float64,
    steps::Int,
)
    m = length(targets)
    size(X) == (length(x), m) && length(l1) == length(l2) == length(x) ||
        throw(DimensionMismatch("the samples, targets and penalties differ in size"))
    A, means = centred_rows(X, fit_intercept)
    offset = fit_intercept ? sum(targets) / m : 0.0
    y = targets .- offset
    scale = dot(y, y) / 2m
    isfinite(scale + sum(abs2, A)) ||
        throw(ArgumentError("the data overflow float64: rescale them"))
    free, held = findall(iszero, l1 + l2), findall(!iszero, l1 + l2)
    space = ColumnSpace(A[:, free])
    columns = isempty(free) ? A : A[:, held]
    problem = Penalised(reject(space, columns), reject(space, y), l1[held], l2[held])
    penalised = x[held]
    gap, iterations, stalled = minimise!(penalised, problem, scale, tol, steps)
    x[held] = penalised
    x[free] = shortest_solution(space, y - columns * penalised)

    residual = y - A * x
    objective = dot(residual, residual) / 2m + sum(penalty.(x, l1, l2))
    gap += sum(abs2, space.basis' * residual) / 2m
    return (;
        objective,
        optimality = gap,
        iterations = max(iterations, 1),
        converged = gap_closed(gap, objective, scale, tol),
        stalled = stalled || isempty(held),
        intercept = offset - dot(means, x),
    )
end
