"""
The inner product `x'L L'y`. `L` is a factor from `factor_cholesky!`, or if that is empty the
diagonal matrix whose inverse is `diag(scale)`. With both empty, it is the identity.
"""
struct Metric
    L::Matrix{Float64}
    scale::Vector{Float64}
end

const EUCLIDEAN = Metric(zeros(0, 0), zeros(0))

factored_metric(L::Matrix{Float64}) = Metric(L, EUCLIDEAN.scale)
diagonal_metric(scale::Vector{Float64}) = Metric(EUCLIDEAN.L, scale)

function rescale!(x::Vector{Float64}, metric::Metric)
    foreach(j -> x[j] *= metric.scale[j], eachindex(metric.scale))
    return x
end

"`x = L⁻¹ x`"
solve_lower!(x::Vector{Float64}, metric::Metric) = solve_lower!(rescale!(x, metric), metric.L)

"`x = L'⁻¹ x`"
solve_upper!(x::Vector{Float64}, metric::Metric) = rescale!(solve_upper!(x, metric.L), metric)
