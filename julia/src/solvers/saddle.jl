# The linear systems of a constrained program.

# Added to the energy's Hessian, a curvature this many times its own would leave few digits of that.
const STIFF = 1.0e7

"""
    ∇²f x + G'ν = r,    ν = pull + curvature (G x + drift)

A `curvature` of `Inf` holds its row: `G x + drift = 0`. Most rows are added to the Hessian, as
`K = ∇²f + G' diag(soft) G`. The `stiff` ones are kept apart: each has a further variable, and a
column `(L⁻¹ Gᵢ', eᵢ / √curvature)` in `basis`. Either `K = L L'`, or `L` is a diagonal scaling
and conjugate gradients do the rest, for which this is an energy that offers only its Hessian.

A stiff row adds the curvature `augmentation` to `K` too, which makes `K` definite for an energy that is
flat across it. That changes nothing for a row that is held, and at most `1 / STIFF` for another.

The type of `energy` is left open, so that the constrained methods are compiled once for all energies.
"""
mutable struct Saddle{T} <: Energy{Float64}
    const energy::Energy{T}
    const region::Region
    const system::LinearSystem{Float64}
    const metric::Metric
    const curvature::Vector{Float64}
    const soft::Vector{Float64}
    const stiff::Vector{Int}
    const basis::Basis
    const x::Vector{Float64}
    const ν::Vector{Float64}
    const change::Vector{Float64} # G x + drift
    const work::NTuple{4, Vector{Float64}}
    const weights::Vector{Float64}
    # For the energy, in its own precision:
    const input::Vector{T}
    const output::Vector{T}
    const hessian::Matrix{T}
    f::Float64
    μ::Float64
    augmentation::Float64
end

function Saddle(energy::Energy{T}, region::Region, system::LinearSystem{Float64}) where {T}
    m, n, direct = length(region), size(region.G, 1), system isa CholeskySystem
    return Saddle(
        energy,
        region,
        system,
        direct ? Metric(system.factor, zeros(0)) : Metric(zeros(0, 0), zeros(n)),
        zeros(m),
        zeros(m),
        Int[],
        Basis(),
        zeros(n),
        zeros(m),
        zeros(m),
        ntuple(_ -> Float64[], 4),
        Float64[],
        zeros(T, n),
        zeros(T, n),
        zeros(T, padded(T, n), direct * n),
        0.0,
        Float64(convexity(energy)),
        0.0,
    )
end

# What is asked of the energy. The answers go into `saddle`, since returning them would allocate.
ask(question::F, saddle::Saddle) where {F} = (invokelatest(question, saddle, saddle.energy); saddle)
ask_value(saddle::Saddle, energy::Energy) = (
    saddle.f = evaluate!(saddle.output, energy, saddle.input);
    nothing
)
ask_hessian(saddle::Saddle, energy::Energy) = (hessian!(saddle.hessian, energy); nothing)
ask_product(saddle::Saddle, energy::Energy) = (
    hessian_product!(saddle.output, energy, saddle.input);
    nothing
)
ask_refresh(saddle::Saddle, energy::Energy) = (
    refresh!(energy);
    saddle.μ = convexity(energy);
    nothing
)
ask_pullback(saddle::Saddle, energy::Energy) = (
    pullback!(energy, saddle.output, saddle.input);
    nothing
)

"The energy at `y`, and its gradient."
function evaluate!(gradient::Vector{Float64}, saddle::Saddle, y::Vector{Float64})
    copyto!(saddle.input, y)
    copyto!(gradient, ask(ask_value, saddle).output)
    return saddle.f
end

"Take in `saddle.curvature`, and with `renew` the energy's Hessian at its last point."
function factorise!(saddle::Saddle, renew::Bool)
    (; region, system, metric, curvature, soft, stiff, basis, hessian) = saddle
    n = length(saddle.x)
    renew && !isempty(hessian) && ask(ask_hessian, saddle)
    own = isempty(hessian) ? saddle.μ : minimum(j -> hessian[j, j], 1:n)
    own = max(own, saddle.augmentation)
    empty!(stiff)
    foreach(i -> curvature[i] == Inf && push!(stiff, i), eachindex(soft))
    for (i, D) in enumerate(curvature)
        # A bound only scales its own variable. So many stiff rows are stiff in every direction.
        apart = STIFF * own < D < Inf && !is_bound(region, i) && length(stiff) < 3n + 8
        apart && push!(stiff, i)
        soft[i] = apart || D == Inf ? saddle.augmentation : D
    end
    definite = factorise_soft!(system, saddle)
    for vector in saddle.work
        resize!(vector, padded(Float64, n + count(i -> curvature[i] < Inf, stiff)))
    end
    column, extra = saddle.work[1], n
    empty!(basis)
    for i in stiff
        solve_lower!(normal!(column, region, i), metric)
        curvature[i] < Inf && (column[extra += 1] = inv(sqrt(curvature[i])))
        push!(basis, column, max(remainder!(column, basis), floatmin()))
    end
    return definite
end

function factorise_soft!(system::CholeskySystem, saddle::Saddle)
    K, H = system.factor, saddle.hessian
    @inbounds for j in axes(K, 2)
        @simd for i in axes(K, 1)
            K[i, j] = H[i, j]
        end
    end
    return factor_cholesky!(add_gram!(K, saddle.region, saddle.soft))
end

function factorise_soft!(::ConjugateGradients, saddle::Saddle)
    (; region, soft), scale = saddle, fill!(saddle.metric.scale, 1)
    foreach(i -> scale[first(bounded(region, i))] += soft[i], region.bounds)
    scale .= inv.(sqrt.(scale))
    return true
end

"`out = L⁻¹ K L'⁻¹ u`, and the identity on the further variables."
function scaled_product!(out::Vector{Float64}, saddle::Saddle, u::Vector{Float64})
    (; region, metric, change) = saddle
    x = rescale!(copyto!(saddle.x, 1, u, 1, length(saddle.x)), metric)
    copyto!(saddle.input, x)
    copyto!(copyto!(out, u), ask(ask_product, saddle).output)
    return rescale!(
        add_rows!(out, region, multiply_rows!(change, region, x) .*= saddle.soft),
        metric,
    )
end

function hessian_product!(out::Vector{Float64}, saddle::Saddle, u::Vector{Float64})
    inside = copyto!(saddle.work[4], u)
    remainder!(inside, saddle.basis)
    remainder!(scaled_product!(out, saddle, inside), saddle.basis)
    return out
end

"Find `saddle.x`, `saddle.ν` and `saddle.change`. Returns whether that succeeded."
function solve_saddle!(
    saddle::Saddle,
    r::Vector{Float64},
    pull::Vector{Float64},
    drift::Vector{Float64},
    accuracy::Float64,
)
    (; region, metric, curvature, soft, stiff, basis, x, ν, change) = saddle
    target, w, n = saddle.work[1], resize!(saddle.weights, length(stiff)), length(x)
    ν .= .-(pull .+ soft .* drift)
    for (k, i) in enumerate(stiff)
        ν[i], w[k] = 0, -drift[i] - pull[i] / curvature[i]
    end
    solve_lower!(add_rows!(copyto!(fill!(target, 0), r), region, ν), metric)
    solution, solved = solve_scaled!(
        saddle.system,
        saddle,
        target,
        solve_lower!(w, basis),
        accuracy,
    )
    solve_upper!(copyto!(x, 1, solution, 1, n), metric)
    multiply_rows!(change, region, x) .+= drift
    ν .= pull .+ soft .* change
    solve_upper!(w, basis)
    for (k, i) in enumerate(stiff)
        ν[i], change[i] = w[k], (w[k] - pull[i]) / curvature[i]
    end
    return solved
end

# Both solve `K̃ v + Q h = target` and `Q'v = w`, and leave `h` in `w`.
function solve_scaled!(::CholeskySystem, saddle::Saddle, target::Vector, w::Vector, ::Float64)
    basis = saddle.basis
    isempty(w) || (remainder!(target, basis); add_columns!(target, basis, w))
    foreach(k -> w[k] = basis.along[k] - w[k], eachindex(w))
    return target, true
end

function solve_scaled!(
    system::ConjugateGradients,
    saddle::Saddle,
    target::Vector,
    w::Vector,
    accuracy::Float64,
)
    basis, (_, v, rest) = saddle.basis, saddle.work
    foreach(
        vector -> resize!(vector, length(v)),
        (system.residual, system.direction, system.product),
    )
    add_columns!(fill!(v, 0), basis, w)
    remainder!(combine!(rest, target, -1.0, scaled_product!(rest, saddle, v)), basis)
    solved = solve_system!(v, system, saddle, rest, accuracy)
    remainder!(v, basis)
    add_columns!(v, basis, w)
    isempty(w) || remainder!(combine!(rest, target, -1.0, scaled_product!(rest, saddle, v)), basis)
    copyto!(w, 1, basis.along, 1, length(w))
    return v, solved
end
