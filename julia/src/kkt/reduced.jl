"""
A quadratic program with its `equalities` eliminated, in the variables `u` of `y = y₀ + T u`. `T` is
that of their null `space`, and `y₀` is the minimiser there.

If no direction is flat, the objective is `‖u‖² / 2` plus a constant. So the solution is the
projection of zero on the `inequalities`, whose matrix is `G T`. None of this depends on `q` or on
the bounds, so the samples of a batch share it.
"""
Base.@kwdef mutable struct ReducedProgram <: KKTSystem
    const space::NullSpace
    const equalities::Vector{Int}         # the owner keeps these current
    const eliminated::Vector{Int} = Int[] # the equalities for which `space` was found
    const inequalities::Vector{Int} = Int[]
    const implied::Vector{Bool} = Bool[] # whether the equalities fix the value of each of those
    matrix::Matrix{Float64} = zeros(0, 0)
    projector::ActiveSet = dense_projector(0, 0)
    has_space::Bool = false
    has_matrix::Bool = false
end

dense_projector(n::Int, m::Int) = ActiveSet(; region = Region(FeasibleSet(ones(Bool, n, m)), n))

"The null space of the equalities, which is found again only if they or a matrix have changed."
function equality_space!(reduced::ReducedProgram)
    if !reduced.has_space || reduced.eliminated != reduced.equalities
        reduced.has_space = reduced.has_matrix = false
        conjugate!(set_active!(reduced.space, copy!(reduced.eliminated, reduced.equalities)))
        reduced.has_space = true
    end
    return reduced.space
end

"Bring the reduced program up to date, with `values` as scratch. Returns whether it can be used."
function update!(reduced::ReducedProgram, values::Vector{Float64})
    (; inequalities, implied) = reduced
    (; region, T, column, free, flat) = equality_space!(reduced)
    flat == 0 && free > 0 || return false
    reduced.has_matrix && return true
    list_indices!(i -> !is_equality(region, i), inequalities, length(region))
    if size(reduced.matrix) != (free, length(inequalities))
        reduced.matrix = zeros(free, length(inequalities))
        reduced.projector = dense_projector(free, length(inequalities))
    end
    matrix = reduced.matrix
    longest = 0.0
    for j in 1:free
        multiply_rows!(values, region, copy_columns!(column, 1, T, j, length(column)))
        longest = max(longest, padded_inner(column, column))
        @inbounds for (place, i) in enumerate(inequalities)
            matrix[j, place] = values[i]
        end
    end
    lengths = load_matrix!(reduced.projector.region, matrix).lengths
    least = DEPENDENT * sqrt(longest)
    for place in eachindex(resize!(implied, length(inequalities)))
        implied[place] = lengths[place] <= least || iszero(view(matrix, :, place))
    end
    return reduced.has_matrix = true
end

"Move `y` from `y₀`, where the constraints have `values`, to the solution. Returns whether it was found."
function project!(y::Vector{Float64}, reduced::ReducedProgram, values::Vector{Float64})
    (; space, projector, implied) = reduced
    (; lower, upper, lengths) = projector.region
    @inbounds for (place, i) in enumerate(reduced.inequalities)
        lower[place] = implied[place] ? -Inf : (space.region.lower[i] - values[i]) / lengths[place]
        upper[place] = implied[place] ? Inf : (space.region.upper[i] - values[i]) / lengths[place]
    end
    fill!(restart!(projector).y, 0)
    project!(projector) == CONVERGED || return false
    affine!(y, y, space.T, projector.y, 1:space.free)
    return true
end

"This fails if the active inequalities are close to dependent."
function factorise!(reduced::ReducedProgram, kkt::KKT)
    update!(reduced, kkt.change) || return false
    (; basis, column, working, region) = restart!(reduced.projector)
    for (place, i) in enumerate(reduced.inequalities)
        kkt.curvature[i] == Inf || continue
        left = remainder!(normal!(column, region, place), basis)
        left > NEARLY_DEPENDENT && !reduced.implied[place] || return false
        push!(basis, column, left)
        push!(working, Side(place, 1))
    end
    return true
end

function solve_kkt!(kkt::KKT, reduced::ReducedProgram)
    space = reduced.space
    (; basis, column, working, region) = reduced.projector
    add_transposed!(fill!(column, 0), space.T, kkt.gradient, 1:space.free)
    remainder!(column .= .-column, basis)
    product!(kkt.x, space.T, column, 1:space.free)
    residual = add_curvature!(space.column, kkt.gradient, space.objective, kkt.x)
    ν = fill!(kkt.ν, 0)
    for (side, weight) in zip(working, solve_upper!(basis.along, basis))
        i = reduced.inequalities[side.index]
        ν[i] = weight / region.lengths[side.index]
        add_row!(residual, space.region, i, ν[i])
    end
    find_multipliers!(ν, space, residual)
    return true
end
