"""
    penalty_scales(X, y, fit_intercept)

The natural scale of each penalty: the smallest `l1` at which every coefficient is zero, and the
`l2` whose curvature is that of the loss, summed over the features.
"""
function penalty_scales(X::Samples, y::Vector{Float64}, fit_intercept::Bool)
    A, _ = design_matrix(X, fit_intercept)
    l1, l2 = norm(A' * y, Inf) / length(y), sum(column_squares(A)) / 2length(y)
    return (; l1 = l1 > 0 ? l1 : 1.0, l2 = l2 > 0 ? l2 : 1.0)
end

"""
    next_trial(points, losses, slopes, lower, upper, explore)

Where in `[lower, upper]` to evaluate a function of one variable next, given its values and slopes
at two or more `points`, or `nothing` if no improvement is expected.

Between neighbours the function is modelled by a Hermite cubic. The trial is where that model, less
an allowance for its error, is lowest: the search descends into the best valley, and then into any
other that could be deeper. Without `explore` there is no allowance.
"""
function next_trial(
    points::Vector{Float64},
    losses::Vector{Float64},
    slopes::Vector{Float64},
    lower::Float64,
    upper::Float64,
    explore::Bool,
)
    order = sortperm(points)
    t, f, g = points[order], losses[order], slopes[order]
    best = argmin(f)
    margin = 1.0e-9 * f[best]
    best == 1 && g[1] > margin && t[1] > lower && return lower
    best == length(t) && g[end] < -margin && t[end] < upper && return upper

    trial, lowest = nothing, f[best] - margin
    for i in 1:(length(t) - 1)
        width, rise = t[i + 1] - t[i], f[i + 1] - f[i]
        left, right = g[i] * width - rise, g[i + 1] * width - rise
        # The cubic's possible error grows with how far its ends bend from the chord.
        allowance = explore ? 1.5 * (abs(left) + abs(right)) : 0.0
        for s in 0.02:0.02:0.98
            bump = s * (1 - s)
            value = f[i] + s * rise + bump * ((1 - s) * left - s * right) - 4bump^2 * allowance
            if value < lowest
                trial, lowest = t[i] + s * width, value
            end
        end
    end
    return trial
end

"""
    descend(penalties, gradient, coefficients, step)

Take a gradient step in `log(penalties)`, scaled so that the largest change is `step`, or return
`nothing` at a stationary point. `gradient` is in the penalties themselves. Its entries are weighted
by the magnitudes of the `coefficients`, if any are given.
"""
function descend(penalties::Vector{Float64}, gradient::Vector{Float64}, coefficients, step::Float64)
    slope = penalties .* gradient .* abs.(something(coefficients, 1.0))
    largest = norm(slope, Inf)
    return largest > 0 ? penalties .* exp.(-step .* slope ./ largest) : nothing
end
