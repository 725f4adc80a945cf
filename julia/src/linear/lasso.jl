"""
    lasso_step!(x, problem, c)

Lower the objective over a working set: the support of `x`, and the features whose correlation `c`
most exceeds their penalty. Coordinate descent chooses signs, and Newton steps make the result exact
for those signs, however badly the features are conditioned.
"""
function lasso_step!(x, problem::Penalised, c)
    (; A, y, l1, l2) = problem
    support = findall(!iszero, x)
    entering = [j for j in eachindex(x) if x[j] == 0 && abs(c[j]) > l1[j]]
    excess = ((l1 - abs.(c)) ./ sqrt.(column_squares(A)))[entering]
    count = min(length(entering), max(32, length(support)))
    working = [support; entering[sortperm(excess)[1:count]]]

    restricted = Penalised(columns_of(A, working), y, l1[working], l2[working])
    if has_gram(restricted.A)
        x[working] = descend_with_gram!(x[working], restricted, c[working])
    else
        x[working] = descend_without_gram!(x[working], restricted)
    end
    return x
end

"Alternate coordinate descent and Newton steps on the explicit Hessian."
function descend_with_gram!(z, problem::Penalised, c)
    (; A, l1, l2) = problem
    H = gram(A, size(A, 1), 2l2)
    slope = 2 .* l2 .* z - c
    for _ in 1:3
        for _ in 1:8
            coordinate_sweep!(z, slope, H, l1)
        end
        signed_newton!(z, slope, H, l1)
        any(j -> z[j] == 0 && abs(slope[j]) > l1[j], eachindex(z)) || break
    end
    return z
end

"""
Coordinate descent on the residual of a sparse design, then a Newton step for the signs that it
found. That step stops each entry at zero, and is halved until the objective does not rise.
"""
function descend_without_gram!(z, problem::Penalised)
    (; A, y, l1, l2) = problem
    m, S = length(y), A.columns
    curvatures = column_squares(A) / m + 2l2
    # As `U` is orthonormal and `V = S'U`, the correlations are `(S'r + V t) / m`.
    r, t = y - multiply(A.rows, z), A.V' * z
    for _ in 1:30, j in eachindex(z)
        j % 1024 == 0 && checkpoint()
        v = view(A.V, j, :)
        linear = (curvatures[j] - 2l2[j]) * z[j] + (multiply_row(S, j, r) + dot(v, t)) / m
        change = soft_threshold(linear, l1[j], curvatures[j]) - z[j]
        change == 0 && continue
        add_row!(r, S, j, -change)
        t .+= change .* v
        z[j] += change
    end
    objective, _, c = certify(problem, z)
    support, step = findall(!iszero, z), zero(z)
    slope = c - 2 .* l2 .* z - l1 .* sign.(z)
    step[support] = normal_solver(columns_of(A, support), m, 2l2[support]) \ slope[support]
    for halvings in 0:20
        trial = z + step / 2^halvings
        trial[sign.(trial) .!= sign.(z)] .= 0
        certify(problem, trial)[1] <= objective && return trial
    end
    return z
end

"The minimiser of `curvature z² / 2 - linear z + l1 |z|`."
function soft_threshold(linear, l1, curvature)
    return abs(linear) > l1 ? (linear - copysign(l1, linear)) / curvature : 0.0
end

"Minimise along each coordinate in turn. `slope` and `H` are the derivatives of the smooth part."
function coordinate_sweep!(z, slope, H, l1)
    checkpoint(length(H))
    for j in eachindex(z)
        value = soft_threshold(H[j, j] * z[j] - slope[j], l1[j], H[j, j])
        value == z[j] && continue
        axpy!(value - z[j], view(H, :, j), slope)
        z[j] = value
    end
    return z
end

"Go to the minimiser that has the signs of `z`, dropping each entry that reaches zero on the way."
function signed_newton!(z, slope, H, l1)
    support = findall(!iszero, z)
    isempty(support) && return z
    factor = positive_factor(H[support, support])
    values, weights = z[support], l1[support]
    gradient = slope[support] + weights .* sign.(values)
    for _ in eachindex(support)
        checkpoint(length(H))
        direction = factor \ gradient
        fraction, blocking = 1.0, 0
        for (i, value) in enumerate(values)
            if weights[i] > 0 && value * direction[i] > 0 && value / direction[i] < fraction
                fraction, blocking = value / direction[i], i
            end
        end
        values .-= fraction .* direction
        blocking == 0 && break
        gradient .*= 1 - fraction
        values[blocking] = gradient[blocking] = 0
        remove_index!(factor, blocking)
    end
    change = zero(z)
    change[support] = values - z[support]
    slope .+= H * change
    z[support] = values
    return z
end
