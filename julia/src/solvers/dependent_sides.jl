# What the active-set method does when a violated side depends on the working ones.
#
# The entering normal is then `Σ rₖ aₖ`. Give it the weight 1 and each working side the weight
# `-rₖ`. The weighted normals cancel, so the weighted sum of the slacks is the same at every point.
# If no weight of an inequality is negative and that sum is, the weights prove the region empty
# (Farkas's lemma). If the sum is positive, it bounds each slack, and only the margins of the
# targets were too wide.

"The sum of `f(side, weight)` over the entering `side` and the working sides."
function weighted_sum(f::F, projector::ActiveSet, side::Side) where {F}
    (; working, r) = projector
    return sum(k -> f(working[k], -r[k]), eachindex(r); init = f(side, 1.0))
end

"`tolerance`, and a share of the rounding error that centring the outputs has left in the bound."
function tolerance(projector::ActiveSet, side::Side, origin_share::Float64)
    region = projector.region
    from_origin = rounding_error(region, side.index, region.origin_terms[side.index], 0.0)
    return tolerance(projector, side) + origin_share * from_origin
end

"The rounding error of the weighted sum of the slacks."
function summed_tolerance(projector::ActiveSet, side::Side, origin_share::Float64)
    return weighted_sum(projector, side) do each, weight
        abs(weight) * tolerance(projector, each, origin_share)
    end
end

"Whether `side` is violated by no more than the rounding errors of the working sides explain."
function is_inherited_rounding(projector::ActiveSet, side::Side, excess::Float64)
    # The first test is rough and quick.
    excess <= 2 * (1 + sum(abs, projector.r; init = 0.0)) * rough_tolerance(projector, side) ||
        return false
    return excess <= summed_tolerance(projector, side, 0.0)
end

"`side` cannot hold with the working ones. Cut their margins, or return `false` and keep the proof."
function resolve_conflict!(projector::ActiveSet, side::Side)
    (; region, largest_slack, proof, r) = projector
    slack_of(each::Side) = -violation(projector, region, each)
    total_slack = weighted_sum((each, weight) -> weight * slack_of(each), projector, side)
    terms = weighted_sum((each, _) -> abs(slack_of(each)), projector, side)
    error = 4 *
        (summed_tolerance(projector, side, 1.0) + eps() * maximum(abs, r; init = 1.0) * terms)
    if !(total_slack >= -error)
        fill!(proof, 0)
        weighted_sum((each, w) -> proof[each.index] = each.sign * w, projector, side)
        return false
    end
    inequalities = weighted_sum(projector, side) do each, weight
        weight > 0 || return 0.0
        largest_slack[each.index] = min(largest_slack[each.index], (total_slack + error) / weight)
        is_equality(region, each.index) ? 0.0 : 1.0
    end
    # The margins share half of the total slack.
    budget = max(total_slack, error / 4) / (2 * max(inequalities, 1))
    excess = weighted_sum(projector, side) do each, weight
        kept = kept_margin(projector, each, weight, budget)
        weight * (violation(projector, projector, each) + kept - margin(projector, each))
    end
    relax_targets!(projector, side, max(excess, 0), 1.0, budget)
    return true
end

"How far the target of `side` is inside its bound."
margin(projector::ActiveSet, side::Side) = slack(projector.region, side, bound(projector, side))

"The margin that `side` keeps, if its `weight` times its margin may be `budget` at most."
function kept_margin(projector::ActiveSet, side::Side, weight::Float64, budget::Float64)
    return weight > 0 ? min(margin(projector, side), budget / weight) : margin(projector, side)
end

"""
Sharing a violation moves `y`, which can violate another dependent side by more. With many redundant
equalities that grows without end, so after this many times only the entering side is relaxed.
"""
const MOST_SHARED_RELAXATIONS = 8

"Cut the margins to `budget`, and share the `excess` that is left among the sides by their tolerances."
function relax_targets!(projector::ActiveSet, side::Side, excess, origin_share, budget)
    (; region, working, r, changes) = projector
    projector.relaxations += excess > 0
    is_alone = projector.relaxations > MOST_SHARED_RELAXATIONS
    part = excess == 0 || is_alone ? 0.0 : excess / summed_tolerance(projector, side, origin_share)
    function relax!(each::Side, weight::Float64)
        before = bound(projector, each)
        given = sign(weight) * part * tolerance(projector, each, origin_share)
        kept = kept_margin(projector, each, weight, budget) - given
        after = bound(region, each) - each.sign * kept
        bounds_of(projector, each)[each.index] = after
        return each.sign * (after - before)
    end
    map!(k -> relax!(working[k], -r[k]), resize!(changes, length(r)), eachindex(r))
    relax!(side, 1.0)
    shift_working_sides!(projector)
    # A share can be too small to move `y` at all, and then `side` alone is relaxed.
    left = violation(projector, projector, side)
    if 0 < left <= rough_tolerance(projector, side) + (is_alone ? 2 * excess : 0.0)
        bounds_of(projector, side)[side.index] += side.sign * left
    end
    return nothing
end
