"""
    hypergradient(x, intercept, X, l1, l2, fit_intercept, X_val, y_val)

The loss `‖X_val'x + intercept - y_val‖² / 2m` of the minimiser `x` of `least_squares!`, and its
gradients in `l1` and `l2`. On the support of `x`, the optimality condition is smooth, so

    H = A'A / m + 2 Diagonal(l2),   H u = ∇ₓ loss,   ∂l1 = -u sign(x),   ∂l2 = -2 u x.

Both are zero off the support. They are one-sided where a feature is about to enter or leave it.
"""
function hypergradient(
    x::Vector{Float64},
    intercept::Float64,
    X::Samples,
    l1::Vector{Float64},
    l2::Vector{Float64},
    fit_intercept::Bool,
    X_val::Samples,
    y_val::Vector{Float64},
)
    support = [j for j in eachindex(x) if x[j] != 0 || l1[j] == 0]
    A, means = design_matrix(X, fit_intercept)
    held_out, _ = design_matrix(X_val, false)
    errors = held_out * x .+ intercept .- y_val
    # The intercept depends on `x`, which is why the training means appear.
    slope = (held_out' * errors - means * sum(errors)) / length(y_val)
    u = zero(x)
    u[support] = solve_hessian(columns_of(A, support), l2[support], slope[support])
    loss = dot(errors, errors) / 2length(y_val)
    return (; loss, l1 = -u .* sign.(x), l2 = -2 .* u .* x)
end

"Solve `(A'A / m + 2 Diagonal(l2)) u = v`, by the Woodbury identity if `A` is wide."
function solve_hessian(A, l2, v)
    m = size(A, 1)
    if is_wide(A) && !any(iszero, l2)
        dual = kernel_solver(A, 2l2, m, ones(m)) \ (A * (v ./ 2l2))
        return (v - A' * dual / m) ./ 2l2
    end
    return normal_solver(A, m, 2l2) \ v
end
