# Two quick ways to the solution of a strictly convex program. Either may fail or be inaccurate, so
# each returns whether what it found is certified.

const MOST_EXCHANGES = 10

"Whether `guess_by_exchanges!` is likely to pay. A face then costs little, however many bounds it holds."
function suits_exchanges(candidate::Candidate)
    (; region, objective) = candidate
    return objective.whitened &&
        4 * (length(region) - length(region.bounds)) <= max(size(objective.P, 2), 4)
end

"By how much a value may pass `limit`: by `slack`, unless that is much for a limit of its size."
tolerated(slack::Float64, limit::Float64) = ifelse(
    (limit == 0) | (slack < ACCEPTED * abs(limit)),
    slack,
    ACCEPTED * abs(limit),
)

"""
The primal-dual active-set method (Hintermüller, Ito and Kunisch, 2002): minimise on a face, and then
at once take in every limit that is broken and let go of every one that pulls. It can cycle.
"""
function guess_by_exchanges!(
    candidate::Candidate,
    reduction::Reduction,
    spare::Face,
    rows::Vector{Int},
)
    (; region, objective, y, residual, λ, sides, targets, values) = release_all!(candidate)
    face = equality_face!(reduction, candidate.equalities)
    for _ in 1:MOST_EXCHANGES
        slack = AIM / 2 * minimise_on!(candidate, face)
        face === spare && absorb!(fill!(λ, 0), face, gradient!(residual, objective, y))
        multiply_rows!(values, region, y)
        changes = 0
        # Which limits hold is as good as random, so no branch depends on it.
        @inbounds @simd ivdep for i in eachindex(sides)
            lower, upper, side = region.lower[i], region.upper[i], sides[i]
            over = values[i] - upper > tolerated(slack, upper)
            under = lower - values[i] > tolerated(slack, lower)
            broken = ifelse(over, 1.0, ifelse(under, -1.0, 0.0))
            sides[i] = ifelse((side * λ[i] > 0) | (lower == upper), side, broken)
            targets[i] = ifelse(sides[i] > 0, upper, lower)
            changes += sides[i] != side
        end
        changes == 0 && return certify!(candidate, face) <= AIM
        face = conjugate!(open_face!(
            spare,
            list_rows!(i -> @inbounds(sides[i] != 0), rows, length(sides)),
        ))
    end
    return false
end

"Project in the variables of the `reduction`."
function guess_by_reduction!(candidate::Candidate, reduction::Reduction)
    (; region, y, λ, values) = release_all!(candidate)
    reduce!(reduction, candidate.equalities, values) || return false
    minimise_on!(candidate, reduction.face)
    project!(y, reduction, multiply_rows!(values, region, y)) || return false
    near = reduction.near
    for (side, weight) in zip(near.working, near.λ)
        i = reduction.rows[side.row]
        take_side!(candidate, Side(i, side.sign))
        λ[i] = side.sign * max(weight, 0) / near.region.lengths[side.row]
    end
    return certify!(candidate, reduction.face) <= AIM
end
