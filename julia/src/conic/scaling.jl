# Loading a `SparseProgram` into its `ConicProgram`, in scales that suit the interior-point method.

const RUIZ_PASSES = 6

"The power of two at or below `x`, whose square neither overflows nor vanishes. It is 1 for zero."
function power_of_two(x::Float64)
    x > 0 || return 1.0
    return reinterpret(Float64, reinterpret(UInt64, clamp(x, 0x1p-500, 0x1p500)) >> 52 << 52)
end

"""
Take the matrices of `stated`, for variables of about the given `sizes`. From there, Ruiz's method
(2001) brings the largest entry of each row and column of `[P G'; G 0]` near one.
"""
function load_matrices!(program::ConicProgram, stated::SparseProgram, sizes::Vector{Float64})
    (; sides, column_scales, row_scales) = program
    columns, rows = program.column_scratch, program.row_scratch
    P, G = program.P.G, program.G.G
    copyto!(P.values, stated.P.values)
    for (k, side) in enumerate(sides)
        view(G.values, entries(G, k)) .= side.sign .*
            view(stated.A.values, entries(stated.A, side.index))
    end
    fill!(column_scales, 1)
    fill!(row_scales, 1)
    rescale!(program, copyto!(columns, sizes), fill!(rows, 1))

    # The units of the constraints and of the objective must not sway those of the variables.
    measure_entries!(program)
    rescale!(program, fill!(columns, 1), rows .= inv.(power_of_two.(rows)))
    program.curvature_scale = inv(power_of_two(max_norm(P.values)))
    P.values .*= program.curvature_scale
    step(size::Float64) = power_of_two(1.5 / sqrt(size > 0 ? size : 1.0))
    for _ in 1:RUIZ_PASSES
        measure_entries!(program)
        columns .= step.(columns)
        rows .= step.(rows)
        all(==(1), columns) && all(==(1), rows) && break
        rescale!(program, columns, rows)
    end
    program.largest_curvature = max_norm(P.values)
    refresh!(program.P)
    refresh!(program.G)
    return program
end

"Put the largest entry of each column and row of `[P G'; G 0]` in the program's scratch."
function measure_entries!(program::ConicProgram)
    columns, rows = program.column_scratch, program.row_scratch
    P, G = program.P.G, program.G.G
    checkpoint(length(G.values))
    map!(j -> max_norm(view(P.values, entries(P, j))), columns, eachindex(columns))
    map!(i -> max_norm(view(G.values, entries(G, i))), rows, eachindex(rows))
    @inbounds for (j, value) in zip(G.indices, G.values)
        columns[j + 1] = ifelse(abs(value) > columns[j + 1], abs(value), columns[j + 1])
    end
    return share_largest!(rows, program)
end

function rescale!(program::ConicProgram, columns::Vector{Float64}, rows::Vector{Float64})
    for (matrix, factors) in ((program.P.G, columns), (program.G.G, rows))
        @inbounds for i in eachindex(factors), k in entries(matrix, i)
            matrix.values[k] *= factors[i] * columns[matrix.indices[k] + 1]
        end
    end
    program.column_scales .*= columns
    program.row_scales .*= rows
    return program
end

"Take the costs and the bounds of `stated`. Bounds that have crossed make an equality."
function load_vectors!(program::ConicProgram, stated::SparseProgram)
    (; sides, q, h, column_scales, row_scales) = program
    linear = linear_cones(program)
    q .= stated.q .* column_scales
    @inbounds for (k, side) in enumerate(sides)
        h[k] = side.sign * bound(stated, side) * row_scales[k]
    end
    @inbounds for k in eachindex(linear)
        side = sides[k]
        is_equality = stated.lower[side.index] >= stated.upper[side.index]
        is_absent = is_equality ? side.sign < 0 : !is_present(bound(stated, side), side.sign)
        linear.is_absent[k] = is_absent
        linear.is_inequality[k] = !(is_absent || is_equality)
        h[k] = ifelse(is_absent, 0.0, h[k])
    end
    program.point_size = program.objective_scale = 1
    program.curvature = inv(program.curvature_scale)
    size = power_of_two(likely_size(program))
    force = max(max_norm(q), size * program.largest_curvature * program.curvature)
    return resize_units!(program, size, power_of_two(force))
end

const BALANCED_SPREAD = 0x1p20

"Whether the variables' scales, the costs and the bounds each span only a few orders of magnitude."
function is_balanced(program::ConicProgram)
    function spread(values::Vector{Float64})
        least = floatmax()
        @inbounds @fastmath for value in values
            least = min(least, ifelse(value == 0, least, abs(value)))
        end
        return max_norm(values) / least
    end
    return maximum(spread, (program.column_scales, program.q, program.h)) <= BALANCED_SPREAD
end

"Restate the program in units where a point of this `size` and multipliers of this `force` are one."
function resize_units!(program::ConicProgram, size::Float64, force::Float64)
    program.h .*= inv(size)
    program.q .*= inv(force)
    program.curvature *= size / force
    program.point_size *= size
    program.objective_scale /= size * force
    return program
end

"The factor by which to enlarge the units for a vector of this `size`. It is 1 unless that is large."
excess_size(size::Float64) = size > 256 ? power_of_two(size) : 1.0

"""
A guess at the size of the solution. It is at least what the bounds force. Beyond that the costs
carry it as far as the curvature or a typical bound allows.
"""
function likely_size(program::ConicProgram)
    (; q, h) = program
    forced = exponents = 0.0
    count = 0
    for (k, edge) in enumerate(h)
        if edge > 0 && is_inequality(program, k)
            exponents += exponent(power_of_two(edge))
            count += 1
        else
            forced = max(forced, abs(edge) / sqrt(max(length(entries(program.G.G, k)), 1)))
        end
    end
    bending = program.largest_curvature * program.curvature
    free = bending > 0 ? max_norm(q) / bending : Inf
    allowed = count > 0 ? exp2(exponents / count) : forced > 0 ? forced : Inf
    return min(free, allowed) < Inf ? max(forced, min(free, allowed)) : 1.0
end
