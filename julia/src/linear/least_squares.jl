"`‖A x - y‖² / 2m + Σ l1ⱼ |xⱼ| + Σ l2ⱼ xⱼ²`, where every feature has a positive penalty."
struct Penalised{D <: Design}
    A::D
    y::Vector{Float64}
    l1::Vector{Float64}
    l2::Vector{Float64}
end

penalty(x, l1, l2) = l1 * abs(x) + l2 * x^2

"The convex conjugate of `penalty`. Where `l2` is zero, the caller keeps `|c| ≤ l1`."
conjugate(c, l1, l2) = l2 > 0 ? max(abs(c) - l1, 0.0)^2 / 4l2 : 0.0

"Whether a duality gap meets `tol`, or is within the rounding error of `scale`, the loss at zero."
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

"Whether to factor `A A'`, which has the size of the samples, in place of `A'A`."
is_wide(A::Design) = size(A, 2) > size(A, 1) && has_gram(A')

"One Newton step on a ridge problem: the first solves it, and later ones refine the result."
function ridge_step!(x, problem::Penalised, c)
    (; A, y, l2) = problem
    m = length(y)
    if is_wide(A)
        x .= (A' * (kernel_solver(A, 2l2, m, ones(m)) \ y)) ./ (2m .* l2)
    else
        x .+= normal_solver(A, m, 2l2) \ (c - 2 .* l2 .* x)
    end
    return x
end

function minimise!(x, problem::Penalised, scale, tol, steps)
    objective, gap, c = certify(problem, x)
    iterations, stalled = 0, false
    # A warm start always takes a step: the gap bounds the error of `x` by its square root only.
    while iterations < steps && !stalled
        checkpoint()
        iszero(problem.l1) ? ridge_step!(x, problem, c) : lasso_step!(x, problem, c)
        previous_objective, previous_gap = objective, gap
        objective, gap, c = certify(problem, x)
        iterations += 1
        gap_closed(gap, objective, scale, tol) && break
        stalled = objective >= previous_objective && gap >= previous_gap
    end
    return objective, gap, iterations, stalled
end

function minimise!(x, space::ColumnSpace, y)
    x .= shortest_solution(space, y)
    return sum(abs2, reject(space, y)) / 2length(y), 0.0
end

function minimise!(x, space::KrylovSpace, y)
    x .= shortest_solution(space, y)
    r = y - space.A * x
    # `leakage` would magnify the rounding error of `r`, so the lower bound projects `r` again.
    p = reject(space, r)
    return dot(r, r) / 2length(y), max(r'r - p'p + leakage(space, p), 0) / 2length(y)
end

"""
    least_squares!(x, X, targets, l1, l2, fit_intercept, tol, steps)

Minimise `‖X'x + b - targets‖² / 2m + Σ l1ⱼ |xⱼ| + Σ l2ⱼ xⱼ²` from `x`. `optimality` is the duality
gap. Features without a penalty are projected out first, and get the least-norm solution.
`objective` is that of the projected problem, without the rounding error of their coefficients.
"""
function least_squares!(
    x::Vector{Float64},
    X::Samples,
    targets::Vector{Float64},
    l1::Vector{Float64},
    l2::Vector{Float64},
    fit_intercept::Bool,
    tol::Float64,
    steps::Int,
)
    m = length(targets)
    A, means = design_matrix(X, fit_intercept)
    size(A) == (m, length(x)) && length(l1) == length(l2) == length(x) ||
        throw(DimensionMismatch("the samples, targets and penalties differ in size"))
    y = copy(targets)
    offset = fit_intercept ? centre!(y) : 0.0
    scale = dot(y, y) / 2m
    isfinite(scale + sum(column_squares(A))) ||
        throw(ArgumentError("the data overflow float64: rescale them"))
    free, penalised = findall(iszero, l1 + l2), findall(!iszero, l1 + l2)
    offsets = sqrt(m) * abs.(means[free])
    if isempty(penalised)
        objective, gap = minimise!(x, column_space(A, offsets), y)
        iterations, stalled = 1, true
    else
        space = column_space(Matrix(columns_of(A, free)), offsets)
        columns = isempty(free) ? A : columns_of(A, penalised)
        z = x[penalised]
        projected = without_span(columns, space.basis), reject(space, y)
        problem = Penalised(projected..., l1[penalised], l2[penalised])
        objective, gap, iterations, stalled = minimise!(z, problem, scale, tol, steps)
        x[penalised] = z
        x[free] = shortest_solution(space, y - columns * z)
    end
    converged = gap_closed(gap, objective, scale, tol)
    intercept = offset - dot(means, x)
    return (; objective, optimality = gap, iterations, converged, stalled, intercept)
end
