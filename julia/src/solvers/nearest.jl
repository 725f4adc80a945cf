# The dual active-set method of Goldfarb and Idnani (1983), for the point of a region that is nearest
# to `y`. It needs no feasible start, and proves it when there is no such point.

"The metric `L L'`, of a factor from `factor_cholesky!`. If that is empty, `L⁻¹` is `diag(scale)`."
struct Metric
    L::Matrix{Float64}
    scale::Vector{Float64}
end

const EUCLIDEAN = Metric(zeros(0, 0), zeros(0))

function rescale!(x::Vector{Float64}, metric::Metric)
    foreach(j -> x[j] *= metric.scale[j], eachindex(metric.scale))
    return x
end

solve_lower!(x::Vector{Float64}, metric::Metric) = solve_lower!(rescale!(x, metric), metric.L)
solve_upper!(x::Vector{Float64}, metric::Metric) = rescale!(solve_upper!(x, metric.L), metric)

"The upper limit of a region's `row` if `sign` is 1, and the lower one if it is -1."
struct Side
    row::Int
    sign::Float64
end

limit(limits, side::Side) = side.sign > 0 ? limits.upper[side.row] : limits.lower[side.row]

"""
`y` is the nearest point at which the `working` sides hold exactly, and `λ` are their multipliers.
`basis` spans their normals, times `L⁻¹`.

The targets `lower` and `upper` are the region's limits less a margin. If some of them conflict, a
weighted sum of their normals is zero, and so the same sum of their slacks is one number everywhere.
That either proves the region empty, and `weights` keeps the proof, or it bounds each of those slacks
by its `reach`, and the margins are cut to fit.
"""
mutable struct Nearest
    const region::Region
    const y::Vector{Float64}
    const lower::Vector{Float64}
    const upper::Vector{Float64}
    const reach::Vector{Float64}
    const weights::Vector{Float64}
    const values::Vector{Float64}
    const working::Vector{Side}
    const λ::Vector{Float64}
    const basis::Basis
    const column::Vector{Float64}
    const r::Vector{Float64}
    const changes::Vector{Float64}
    metric::Metric
    size::Float64 # of `y`, or of an earlier one up to `start`
    start::Float64
    floor::Float64  # the least share of `size` that a row's terms count as
    loosenings::Int # in the present search
end

function Nearest(region::Region)
    m, n = length(region), size(region.G, 1)
    return Nearest(
        region,
        zeros(n),
        (zeros(m) for _ in 1:5)...,
        [],
        [],
        Basis(),
        zeros(padded(Float64, n)),
        [],
        [],
        EUCLIDEAN,
        0,
        1,
        0,
        0,
    )
end

"Forget the working sides, and aim at the limits themselves."
function restart!(near::Nearest, metric::Metric = EUCLIDEAN)
    foreach(empty!, (near.working, near.λ))
    empty!(near.basis)
    fill!(near.reach, Inf)
    copyto!(near.lower, near.region.lower)
    copyto!(near.upper, near.region.upper)
    near.metric, near.size, near.start = metric, 0, 1
    return near
end

"By how much `y` passes the side of `limits`, which are the region or the targets."
function excess(near::Nearest, limits, side::Side)
    return side.sign * (multiply_row(near.region, side.row, near.y) - limit(limits, side))
end

"The excess that is put down to rounding. The share of `near.size` serves limits that are zero."
function tolerance(near::Nearest, side::Side)
    size = row_size(near.region.G, side.row, near.y) + near.floor * near.size
    return rounding(near.region, side.row, size, limit(near, side))
end

"At least twice `tolerance`, without reading the row."
rough_tolerance(near::Nearest, side::Side) = 4 *
    rounding(near.region, side.row, near.size, limit(near, side))

function column!(near::Nearest, side::Side)
    return solve_lower!(normal!(near.column, near.region, side.row, side.sign), near.metric)
end

"`y += α L'⁻¹ near.column`"
function move!(near::Nearest, α::Float64)
    combine!(near.y, near.y, α, solve_upper!(near.column, near.metric))
    # Nearly parallel sides send `y` far away and back, which must not widen the tolerances.
    near.size = max(magnitude(near.y), min(near.size, near.start))
    return nothing
end

function drop!(near::Nearest, k::Int)
    deleteat!(near.working, k)
    deleteat!(near.basis, k)
    return popat!(near.λ, k)
end

"Take back the push that `side` gave to `y` with the multiplier `λ`."
function release!(near::Nearest, side::Side, λ::Float64)
    λ == 0 || (column!(near, side); move!(near, λ))
    return nothing
end

"Move `y` so that the excess of each working side grows by its entry of `near.changes`."
function shift!(near::Nearest)
    w = solve_lower!(near.changes, near.basis)
    add_columns!(fill!(near.column, 0), near.basis, w)
    move!(near, 1.0)
    combine!(near.λ, near.λ, -1.0, solve_upper!(w, near.basis))
    return nothing
end

"Make the working sides hold, and let go of those that would have to pull."
function settle!(near::Nearest)
    (; region, working, λ, changes) = near
    rounds = 0
    while !isempty(working)
        # What is only rounding stays: between nearly parallel sides, removing it would be a long move.
        map!(resize!(changes, length(working)), working) do side
            missed, edge = excess(near, near, side), limit(near, side)
            is_noise = abs(missed) <= rounding(region, side.row, abs(edge), edge) ||
                abs(missed) <= tolerance(near, side)
            is_noise ? 0.0 : -missed
        end
        moves = (rounds += 1) <= 4 && any(!iszero, changes)
        moves && shift!(near)
        least, k = findmin(k -> is_equality(region, working[k].row) ? 0.0 : λ[k], eachindex(λ))
        least < 0 || moves || break
        least < 0 && (release!(near, working[k], drop!(near, k)); rounds = 0)
    end
    return nothing
end

"The side that `y` passes by most, or row 0."
function most_violated(near::Nearest)
    (; values, lower, upper) = near
    multiply_rows!(values, near.region, near.y)
    @inbounds @simd for i in eachindex(values)
        over, under = values[i] - upper[i], lower[i] - values[i]
        values[i] = ifelse(over > 0, over, ifelse(under > 0, -under, 0.0))
    end
    foreach(side -> values[side.row] = 0, near.working)
    while (i = largest_entry(values)) > 0
        side = Side(i, sign(values[i]))
        abs(values[i]) > rough_tolerance(near, side) && return side
        excess(near, near, side) > tolerance(near, side) && return side
        values[i] = 0
    end
    return Side(0, 0)
end

"""
    approach!(near) -> Status

Move `near.y` to the targets: `CONVERGED`, `INFEASIBLE`, or `STALLED` if rounding makes it cycle.
"""
function approach!(near::Nearest)
    near.size, settled = max(near.size, magnitude(near.y)), true
    near.start, near.floor = max(near.size, 1), 1.0e-8
    near.loosenings = 0
    settle!(near)
    usual = 3 * (length(near.y) + length(near.values))
    for step in 1:(100 + 10 * usual)
        # Limits of zero can hand each other's rounding back and forth.
        step > usual && (near.floor = 0.5)
        isfinite(near.size) || return NON_FINITE
        side = most_violated(near)
        side.row == 0 && settled && return CONVERGED
        side.row == 0 ? settle!(near) : enter!(near, side) || return INFEASIBLE
        settled = side.row == 0
    end
    return STALLED
end

"Push `y` back over `side`, which then joins the working ones. Returns `false` for an empty region."
function enter!(near::Nearest, side::Side)
    (; region, working, λ, basis, column, r) = near
    pushed, count = 0.0, length(working)
    while true
        left = remainder!(column!(near, side), basis)
        dependent, over = is_dependent!(r, basis, left), excess(near, near, side)
        # A side that has displaced another must join, or the other would come back for ever.
        if (dependent || length(working) == count) &&
                over <= 2 * (1 + sum(abs, r; init = 0.0)) * rough_tolerance(near, side) &&
                over <= noise(near, side, 0.0)
            loosen!(near, side, over, 0.0, Inf)
            break
        end
        step, blocking = dependent ? Inf : max(over, 0) / left / left, 0
        least = 64 * eps() * maximum(abs, r; init = 0.0)
        for k in eachindex(r)
            if r[k] > least && λ[k] < step * r[k] && !is_equality(region, working[k].row)
                step, blocking = max(λ[k], 0) / r[k], k
            end
        end
        if !(step < Inf)
            resolve_conflict!(near, side) || return false
            break
        end
        combine!(λ, λ, -step, r)
        pushed += step
        blocking == 0 && push!(basis, column, left)
        dependent || move!(near, -step)
        if blocking == 0
            push!(working, side)
            push!(λ, pushed)
            return true
        end
        drop!(near, blocking)
    end
    release!(near, side, pushed)
    settle!(near)
    return true
end

"The sum of `f(side, weight)` over `side` and the working sides, whose normals so weighted cancel."
function weighted_sum(f::F, near::Nearest, side::Side) where {F}
    return sum(k -> f(near.working[k], -near.r[k]), eachindex(near.r); init = f(side, 1.0))
end

"`tolerance`, with `share` of what centring has blurred."
function tolerance(near::Nearest, side::Side, share::Float64)
    return tolerance(near, side) +
        share * rounding(near.region, side.row, near.region.blur[side.row], 0.0)
end

function noise(near::Nearest, side::Side, share::Float64)
    return weighted_sum((each, w) -> abs(w) * tolerance(near, each, share), near, side)
end

"`side` cannot hold with the working ones. Returns whether smaller margins mend that."
function resolve_conflict!(near::Nearest, side::Side)
    (; region, reach, weights) = near
    room = weighted_sum((each, w) -> -w * excess(near, region, each), near, side)
    slacks = weighted_sum((each, _) -> abs(excess(near, region, each)), near, side)
    doubt = 4 * (noise(near, side, 1.0) + eps() * maximum(abs, near.r; init = 1.0) * slacks)
    if !(room >= -doubt)
        fill!(weights, 0)
        weighted_sum((each, w) -> weights[each.row] = each.sign * w, near, side)
        return false
    end
    count = weighted_sum(near, side) do each, w
        w > 0 && (reach[each.row] = min(reach[each.row], (room + doubt) / w))
        Float64(w > 0 && !is_equality(region, each.row))
    end
    budget = max(room, doubt / 4) / (2 * max(count, 1))
    over = weighted_sum(near, side) do each, w
        w * (excess(near, near, each) + cut(near, each, w, budget) - margin(near, each))
    end
    loosen!(near, side, max(over, 0), 1.0, budget)
    return true
end

targets(near::Nearest, side::Side) = side.sign > 0 ? near.upper : near.lower

margin(near::Nearest, side::Side) = side.sign * (limit(near.region, side) - limit(near, side))

"The margin of a side of weight `w`, if the weighted margin may be `budget` at most."
cut(near::Nearest, side::Side, w::Float64, budget::Float64) = w > 0 ?
    min(margin(near, side), budget / w) :
    margin(near, side)

"""
Sharing an excess moves `y`, which can break another dependent side by more. With many redundant
equalities that grows without end, so after this many times the entering side alone gives way.
"""
const MOST_SHARED_LOOSENINGS = 8

"Cut the margins to `budget`, and share `over` among the sides by their tolerances."
function loosen!(near::Nearest, side::Side, over::Float64, share::Float64, budget::Float64)
    near.loosenings += over > 0
    is_alone = near.loosenings > MOST_SHARED_LOOSENINGS
    part = over == 0 || is_alone ? 0.0 : over / noise(near, side, share)
    function give!(each::Side, w::Float64)
        before = limit(near, each)
        kept = cut(near, each, w, budget) - sign(w) * part * tolerance(near, each, share)
        after = limit(near.region, each) - each.sign * kept
        targets(near, each)[each.row] = after
        return each.sign * (after - before)
    end
    map!(
        k -> give!(near.working[k], -near.r[k]),
        resize!(near.changes, length(near.r)),
        eachindex(near.r),
    )
    give!(side, 1.0)
    shift!(near)
    # A share can be too small to move `y` at all, and then `side` alone gives way.
    left = excess(near, near, side)
    if 0 < left <= rough_tolerance(near, side) + (is_alone ? 2 * over : 0.0)
        targets(near, side)[side.row] += side.sign * left
    end
    return nothing
end

"Go on with the same working sides in a `metric` that has changed."
function renew!(near::Nearest, metric::Metric)
    (; working, basis, column) = near
    near.metric = metric
    empty!(basis)
    while basis.count < length(working)
        k = basis.count + 1
        left = remainder!(column!(near, working[k]), basis)
        if is_dependent!(near.r, basis, left)
            foreach(list -> deleteat!(list, k), (working, near.λ))
        else
            push!(basis, column, left)
        end
    end
    return near
end
