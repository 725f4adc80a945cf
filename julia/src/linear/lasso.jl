"""
    lasso_step!(x, problem, c)

Lower the objective over a working set: the support of `x`, and the features whose correlation `c`
most exceeds their penalty. Coordinate descent chooses signs, and Newton steps make the result exact
for those signs, however badly the features are conditioned.
"""
function lasso_step!(x, problem::Penalised, c)
    (; A, l1, l2) = problem
    support = findall(!iszero, x)
    entering = [j for j in eachindex(x) if x[j] == 0 && abs(c[j]) > l1[j]]
    excess = [(l1[j] - abs(c[j])) / norm(view(A, :, j)) for j in entering]
    room = min(length(entering), max(32, length(support)))
    working = [support; entering[sortperm(excess)[1:room]]]

    H = gram(A[:, working], size(A, 1), 2l2[working])
    z, weights = x[working], l1[working]
    slope = 2 .* l2[working] .* z - c[working]
    for _ in 1:3
        for _ in 1:8
            coordinate_sweep!(z, slope, H, weights)
        end
        signed_newton!(z, slope, H, weights)
        any(j -> z[j] == 0 && abs(slope[j]) > weights[j], eachindex(z)) || break
    end
    x[working] = z
    return x
end

"Minimise along each coordinate in turn. `slope` and `H` are the derivatives of the smooth part."
function coordinate_sweep!(z, slope, H, l1)
    for j in eachindex(z)
        pull = H[j, j] * z[j] - slope[j]
        value = abs(pull) > l1[j] ? (pull - copysign(l1[j], pull)) / H[j, j] : 0.0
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
