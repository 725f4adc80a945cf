"""
The dual active-set method of Goldfarb and Idnani (1983), which projects a point on a `region` in a
given `metric`. It needs no feasible start, and proves it when the region is empty.

`y` is always the projection on the plane where the `working` sides hold with equality, and `λ` has
their multipliers. `basis` is a QR factorization of their normals, times `L⁻¹`. The method adds the
most violated side, and drops those whose multipliers reach zero on the way.

It aims at the targets `lower` and `upper`, which are the region's bounds less any margin that the
caller wants. `dependent_sides.jl` deals with targets that conflict.
"""
Base.@kwdef mutable struct ActiveSet
    const region::Region
    const y::Vector{Float64} = zeros(variables(region))
    const lower::Vector{Float64} = zeros(length(region))
    const upper::Vector{Float64} = zeros(length(region))
    const values::Vector{Float64} = zeros(length(region))
    const largest_slack::Vector{Float64} = zeros(length(region)) # anywhere in the region, if known
    const proof::Vector{Float64} = zeros(length(region)) # weights that prove the region empty
    const working::Vector{Side} = Side[]
    const λ::Vector{Float64} = Float64[]
    const basis::Basis = Basis()
    const column::Vector{Float64} = zeros(padded(Float64, variables(region)))
    const r::Vector{Float64} = Float64[] # the entering normal's coordinates in the working ones
    const changes::Vector{Float64} = Float64[]
    metric::Metric = EUCLIDEAN
    scale::Float64 = 0       # the length of `y` for tolerances, which remembers earlier lengths
    first_scale::Float64 = 1 # up to this one
    least_share::Float64 = 0 # of `scale`, which is added to the terms of each constraint
    relaxations::Int = 0     # in the present projection
end

"Forget the working set, and aim at the region's own bounds."
function restart!(projector::ActiveSet, metric::Metric = EUCLIDEAN)
    foreach(empty!, (projector.working, projector.λ))
    empty!(projector.basis)
    fill!(projector.largest_slack, Inf)
    copyto!(projector.lower, projector.region.lower)
    copyto!(projector.upper, projector.region.upper)
    projector.metric = metric
    projector.scale = 0
    projector.first_scale = 1
    return projector
end

"""
    project!(projector) -> Status

Move `projector.y` to the nearest point that meets the targets. The result is `CONVERGED`,
`INFEASIBLE`, or `STALLED` if rounding makes the method cycle.
"""
function project!(projector::ActiveSet)
    projector.scale = max(projector.scale, magnitude(projector.y))
    projector.first_scale = max(projector.scale, 1)
    projector.least_share = LEAST_SHARE
    projector.relaxations = 0
    refine!(projector)
    refined = true
    usual_steps = 3 * (length(projector.y) + length(projector.values))
    for step in 1:(100 + 10 * usual_steps)
        # Bounds of zero can hand each other's rounding errors back and forth.
        if step > usual_steps
            projector.least_share = 0.5
        end
        isfinite(projector.scale) || return NON_FINITE
        side = most_violated(projector)
        if side != NO_SIDE
            add_side!(projector, side) || return INFEASIBLE
        elseif refined
            return CONVERGED
        else
            refine!(projector)
        end
        refined = side == NO_SIDE
    end
    return STALLED
end

"By how much `y` violates `side`. The `bounds` are the region's, or the projector's targets."
function violation(projector::ActiveSet, bounds, side::Side)
    return -slack(bounds, side, multiply_row(projector.region, side.index, projector.y))
end

"The violation that is put down to rounding. The share of `scale` serves bounds that are zero."
function tolerance(projector::ActiveSet, side::Side)
    (; region, y, least_share, scale) = projector
    terms = row_size(region.G, side.index, y) + least_share * scale
    return rounding_error(region, side.index, terms, bound(projector, side))
end

"At least twice `tolerance`, without reading the constraint's coefficients."
function rough_tolerance(projector::ActiveSet, side::Side)
    return 4 * rounding_error(projector.region, side.index, projector.scale, bound(projector, side))
end

"The side outside the working set that `y` violates most, or `NO_SIDE`."
function most_violated(projector::ActiveSet)
    (; values, lower, upper) = projector
    multiply_rows!(values, projector.region, projector.y)
    @inbounds @simd for i in eachindex(values)
        over, under = values[i] - upper[i], lower[i] - values[i]
        values[i] = ifelse(over > 0, over, ifelse(under > 0, -under, 0.0))
    end
    foreach(side -> values[side.index] = 0, projector.working)
    while (i = largest_entry(values)) > 0
        side = Side(i, sign(values[i]))
        abs(values[i]) > rough_tolerance(projector, side) && return side
        violation(projector, projector, side) > tolerance(projector, side) && return side
        values[i] = 0
    end
    return NO_SIDE
end

"Move `y` until `side` holds, and add it to the working set. Returns `false` for an empty region."
function add_side!(projector::ActiveSet, side::Side)
    (; working, λ, basis, column, r) = projector
    multiplier = 0.0
    count = length(working)
    while true
        left = remainder!(scaled_normal!(projector, side), basis)
        dependent = is_dependent!(r, basis, left)
        excess = violation(projector, projector, side)
        # A side that has displaced another must join, or the other would come back for ever.
        may_stay_out = dependent || length(working) == count
        if may_stay_out && is_inherited_rounding(projector, side, excess)
            relax_targets!(projector, side, excess, 0.0, Inf)
            break
        end
        full_step = dependent ? Inf : max(excess, 0) / left / left
        step, blocking = ratio_test(projector, full_step)
        if !(step < Inf)
            resolve_conflict!(projector, side) || return false
            break
        end
        combine!(λ, λ, -step, r)
        multiplier += step
        blocking == 0 && push!(basis, column, left)
        dependent || move!(projector, -step)
        if blocking == 0
            push!(working, side)
            push!(λ, multiplier)
            return true
        end
        drop_side!(projector, blocking)
    end
    undo_multiplier!(projector, side, multiplier)
    refine!(projector)
    return true
end

"The longest step up to `step` that leaves no multiplier negative, and the side that blocks it, or 0."
function ratio_test(projector::ActiveSet, step::Float64)
    (; region, working, λ, r) = projector
    least_pivot = 64 * eps() * maximum(abs, r; init = 0.0)
    blocking = 0
    for k in eachindex(r)
        if r[k] > least_pivot && λ[k] < step * r[k] && !is_equality(region, working[k].index)
            step = max(λ[k], 0) / r[k]
            blocking = k
        end
    end
    return step, blocking
end

"`projector.column = L⁻¹ a`, for the outward normal `a` of `side`."
function scaled_normal!(projector::ActiveSet, side::Side)
    (; column, region, metric) = projector
    return solve_lower!(normal!(column, region, side.index, side.sign), metric)
end

"`y += α L'⁻¹ projector.column`"
function move!(projector::ActiveSet, α::Float64)
    (; y, column, metric) = projector
    combine!(y, y, α, solve_upper!(column, metric))
    # Nearly parallel sides send `y` far away and back, which must not widen the tolerances.
    projector.scale = max(magnitude(y), min(projector.scale, projector.first_scale))
    return nothing
end

"Put `projector.y` at `y - (L L')⁻¹ gradient`, the free minimiser of a quadratic model at `y`."
function start_at_minimiser!(projector::ActiveSet, y::Vector{Float64}, gradient::Vector{Float64})
    copyto!(projector.y, 1, y, 1, length(projector.y))
    solve_lower!(copyto!(projector.column, gradient), projector.metric)
    return move!(projector, -1.0)
end

"Remove side number `k` from the working set, and return its multiplier."
function drop_side!(projector::ActiveSet, k::Int)
    deleteat!(projector.working, k)
    deleteat!(projector.basis, k)
    return popat!(projector.λ, k)
end

"Take back the displacement that the multiplier `λ` of `side` has given to `y`."
function undo_multiplier!(projector::ActiveSet, side::Side, λ::Float64)
    λ == 0 && return nothing
    scaled_normal!(projector, side)
    return move!(projector, λ)
end

"Move `y` so that the violation of each working side grows by its entry of `projector.changes`."
function shift_working_sides!(projector::ActiveSet)
    (; basis, column, λ) = projector
    w = solve_lower!(projector.changes, basis)
    add_columns!(fill!(column, 0), basis, w)
    move!(projector, 1.0)
    combine!(λ, λ, -1.0, solve_upper!(w, basis))
    return nothing
end

"Make the working sides hold again by iterative refinement, and drop those with negative multipliers."
function refine!(projector::ActiveSet)
    (; region, working, λ, changes) = projector
    rounds = 0
    while !isempty(working)
        map!(side -> needed_change(projector, side), resize!(changes, length(working)), working)
        rounds += 1
        moves = rounds <= 4 && any(!iszero, changes)
        moves && shift_working_sides!(projector)
        least, k = findmin(k -> is_equality(region, working[k].index) ? 0.0 : λ[k], eachindex(λ))
        if least < 0
            undo_multiplier!(projector, working[k], drop_side!(projector, k))
            rounds = 0
        elseif !moves
            break
        end
    end
    return nothing
end

# A miss that is only rounding stays: between nearly parallel sides, removing it would be a long
# move.
function needed_change(projector::ActiveSet, side::Side)
    missed = violation(projector, projector, side)
    target = bound(projector, side)
    abs(missed) <= rounding_error(projector.region, side.index, abs(target), target) && return 0.0
    return abs(missed) <= tolerance(projector, side) ? 0.0 : -missed
end

"Add `projector.column` to `basis`, unless it depends on the columns there. Returns whether it did."
function add_if_independent!(basis::Basis, projector::ActiveSet)
    left = remainder!(projector.column, basis)
    is_dependent!(projector.r, basis, left) && return false
    push!(basis, projector.column, left)
    return true
end

"Go on with the same working set in a `metric` that has changed."
function change_metric!(projector::ActiveSet, metric::Metric)
    (; working, basis) = projector
    projector.metric = metric
    empty!(basis)
    while basis.count < length(working)
        k = basis.count + 1
        scaled_normal!(projector, working[k])
        if !add_if_independent!(basis, projector)
            deleteat!(working, k)
            deleteat!(projector.λ, k)
        end
    end
    return projector
end

"Write the working set's multipliers by constraint: positive at an upper bound, negative at a lower."
function store_multipliers!(multipliers::Vector{Float64}, projector::ActiveSet)
    fill!(multipliers, 0)
    for (side, λ) in zip(projector.working, projector.λ)
        multipliers[side.index] = side.sign * λ
    end
    return multipliers
end

"Write the proof of infeasibility, scaled so that its largest weight is 1 and its faint ones are 0."
function store_proof!(weights::Vector{Float64}, projector::ActiveSet)
    weights .= projector.proof ./ max(maximum(abs, projector.proof; init = 0.0), floatmin())
    return replace!(weight -> abs(weight) > FAINT_WEIGHT ? weight : 0.0, weights)
end
