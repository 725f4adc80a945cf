"""
A program without its equalities, in the variables `u` of `y = y₀ + T u`, where `y₀` is the minimiser
on their `face`. If that has no flat direction, the solution is the point nearest to zero of a region
with the other `rows`, whose matrix is `G T`. None of this depends on `q` or on the limits.
"""
mutable struct Reduction
    const face::Face
    const equalities::Vector{Int}
    const rows::Vector{Int}
    const implied::Vector{Bool} # by the equalities, for each of `rows`
    matrix::Matrix{Float64}
    near::Nearest
    stale::Bool     # the face
    projected::Bool # the region, for that face
end

dense_nearest(n::Int, m::Int) = Nearest(Region(FeasibleSet(ones(Bool, n, m)), n))

function Reduction(region::Region, objective::Objective)
    return Reduction(
        Face(region, objective),
        [],
        [],
        [],
        zeros(0, 0),
        dense_nearest(0, 0),
        true,
        false,
    )
end

"The face of the `equalities`, which is found again only if they or a matrix have changed."
function equality_face!(reduction::Reduction, equalities::Vector{Int})
    if reduction.stale || reduction.equalities != equalities
        reduction.stale, reduction.projected = true, false
        conjugate!(open_face!(reduction.face, append!(empty!(reduction.equalities), equalities)))
        reduction.stale = false
    end
    return reduction.face
end

"Bring the reduction up to date, with `values` as scratch. Returns whether it can be used."
function reduce!(reduction::Reduction, equalities::Vector{Int}, values::Vector{Float64})
    (; rows, implied) = reduction
    (; region, T, column, free, flat) = equality_face!(reduction, equalities)
    flat == 0 && free > 0 || return false
    reduction.projected && return true
    shape = free, length(list_rows!(i -> !is_equality(region, i), rows, length(region)))
    if size(reduction.matrix) != shape
        reduction.matrix, reduction.near = zeros(shape), dense_nearest(shape...)
    end
    matrix, longest = reduction.matrix, 0.0
    for j in 1:free
        multiply_rows!(values, region, copy_columns!(column, 1, T, j, length(column)))
        longest = max(longest, padded_inner(column, column))
        @inbounds for (place, i) in enumerate(rows)
            matrix[j, place] = values[i]
        end
    end
    lengths, least = load_matrix!(reduction.near.region, matrix).lengths, DEPENDENT * sqrt(longest)
    for place in eachindex(resize!(implied, length(rows)))
        implied[place] = lengths[place] <= least || iszero(view(matrix, :, place))
    end
    return reduction.projected = true
end

"Move `y` from `y₀`, where the rows have `values`, to the solution. Returns whether one was found."
function project!(y::Vector{Float64}, reduction::Reduction, values::Vector{Float64})
    (; face, near, implied) = reduction
    (; lower, upper, lengths) = near.region
    @inbounds for (place, i) in enumerate(reduction.rows)
        lower[place] = implied[place] ? -Inf : (face.region.lower[i] - values[i]) / lengths[place]
        upper[place] = implied[place] ? Inf : (face.region.upper[i] - values[i]) / lengths[place]
    end
    fill!(restart!(near).y, 0)
    approach!(near) == CONVERGED || return false
    affine!(y, y, face.T, near.y, 1:face.free)
    return true
end

"""
Solve `P x + G'ν + g = 0` with `G x = 0` in the equalities and the rows where `λ` is not zero, for `x`
and for the latter's `ν`. Returns `false` if these are close to dependent.
"""
function reverse_reduced!(x::V, ν::V, reduction::Reduction, λ::V, g::V) where {V <: Vector{Float64}}
    (; face, rows, near) = reduction
    (; basis, column, working, region) = restart!(near)
    for (place, i) in enumerate(rows)
        λ[i] == 0 && continue
        left = remainder!(normal!(column, region, place), basis)
        left > 1.0e-4 && !reduction.implied[place] || return false
        push!(basis, column, left)
        push!(working, Side(place, 1))
    end
    add_transposed!(fill!(column, 0), face.T, g, 1:face.free)
    remainder!(column .= .-column, basis)
    product!(x, face.T, column, 1:face.free)
    for (side, weight) in zip(working, solve_upper!(basis.along, basis))
        ν[rows[side.row]] = weight / region.lengths[side.row]
    end
    return true
end
