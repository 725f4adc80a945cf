# Two quick ways to the solution of a strictly convex program. Either may fail or be inaccurate, so
# what it finds counts only once it is certified.

const MOST_EXCHANGES = 10

"Whether `guess_by_exchanges!` is likely to pay. A face then costs little, however many bounds it holds."
function suits_exchanges(candidate::Candidate)
    (; region, objective) = candidate
    general = length(region) - count(i -> is_bound(region, i), region.sparse_rows)
    return objective.whitened && 4 * general <= max(size(objective.P, 2), 4)
end

"""
The primal-dual active-set method (Hintermüller, Ito and Kunisch, 2002): minimise on a face, and then
at once take in every limit that is broken and let go of every one that pulls. It can cycle.
"""
function guess_by_exchanges!(candidate::Candidate, face::Face, rows::Vector{Int})
    (; region, objective, y, residual, λ, sides, values) = release_all!(candidate)
    copy!(rows, candidate.equalities)
    for _ in 1:MOST_EXCHANGES
        slack = AIM / 2 * minimise_on!(candidate, conjugate!(open_face!(face, rows)))
        absorb!(fill!(λ, 0), face, gradient!(residual, objective, y))
        multiply_rows!(values, region, y)
        changed, count = false, length(candidate.equalities)
        resize!(rows, length(sides) + 1)
        # Which limits hold is as good as random, so no branch depends on it.
        @inbounds for i in eachindex(sides)
            lower, upper, side = region.lower[i], region.upper[i], sides[i]
            lower == upper && continue
            broken = Float64(values[i] > upper + slack) - Float64(values[i] < lower - slack)
            sides[i] = ifelse(side * λ[i] > 0, side, broken)
            candidate.targets[i] = ifelse(sides[i] > 0, upper, lower)
            changed |= sides[i] != side
            rows[count + 1] = i
            count += sides[i] != 0
        end
        resize!(rows, count)
        changed || return true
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
    return true
end
