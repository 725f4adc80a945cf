# Quadratic programs as the caller gave them.

"""
The arrays of a batch of programs, or their gradients. `A` is transposed, as NumPy lays it out. The
last axis of each has one entry if the array is shared, and otherwise one for each sample. A
matrix that is not dense has `Coordinates`. The last constraints may form `cones`, as in a
`SparseProgram`.
"""
struct QuadraticData
    P::Array{Float64, 3}
    q::Matrix{Float64}
    A::Array{Float64, 3}
    lower::Matrix{Float64}
    upper::Matrix{Float64}
    P_coordinates::Coordinates
    A_coordinates::Coordinates
    cones::ConeSizes
end

QuadraticData(P, q, A, lower, upper) = QuadraticData(P, q, A, lower, upper, DENSE, DENSE, NO_CONES)

"The numbers of variables and of constraints."
Base.size(data::QuadraticData) = (size(data.q, 1), size(data.lower, 1))

arrays(data::QuadraticData) = (data.P, data.q, data.A, data.lower, data.upper)

"The `relative_error` of each array, by the type in which it was given."
struct RelativeErrors
    P::Float64
    q::Float64
    A::Float64
    lower::Float64
    upper::Float64
end

const NO_ERRORS = RelativeErrors(0, 0, 0, 0, 0)

"One program of a batch, in the caller's units. `A` is transposed."
struct StatedProgram
    P::Matrix{Float64}
    q::Vector{Float64}
    A::Matrix{Float64}
    lower::Vector{Float64}
    upper::Vector{Float64}
end

function StatedProgram(n::Int, m::Int)
    return StatedProgram(zeros(n, n), zeros(n), zeros(n, m), zeros(m), zeros(m))
end

"What is wrong with a sample's arrays."
@enum Fault::UInt8 SOUND BAD_P BAD_Q BAD_A BAD_LOWER BAD_UPPER BAD_CONE NOT_CONVEX TRIANGULAR

"Copy the array of `sample` to `to`, and return whether that changed it."
function replace_with!(to::Array{Float64}, from::Array{Float64}, sample::Int)
    before = (min(sample, last(size(from))) - 1) * length(to)
    same = all(k -> to[k] === from[before + k], 1:min(length(to), 4))
    if same
        @inbounds @simd for k in eachindex(to)
            same &= to[k] === from[before + k]
        end
    end
    same || copyto!(to, 1, from, before + 1, length(to))
    return !same
end

"""
Whether `P` is one triangle of a matrix, which is how some other solvers take it. One small entry
does not count: a check by finite differences adds it to a diagonal matrix.
"""
function is_one_triangle(P::Union{Matrix{Float64}, SparseRows{Float64}})
    count = 0
    has_upper = has_lower = false
    is_small = true
    for j in 1:size(P, 2), i in neighbours(P, j)
        i < j || continue
        upper, lower = matrix_entry(P, i, j), matrix_entry(P, j, i)
        upper == lower == 0 && continue
        has_upper |= upper != 0
        has_lower |= lower != 0
        has_upper && has_lower && return false
        scale = sqrt(abs(matrix_entry(P, i, i))) * sqrt(abs(matrix_entry(P, j, j)))
        magnitude = abs(upper + lower)
        # A product that should be diagonal leaves rounding, perhaps on one side only.
        count += magnitude > 1.0e-6 * scale
        is_small &= magnitude <= 2.0e-3 * scale
    end
    return count > 1 || !is_small
end

# A sparse `P` has a symmetric pattern, with all of the diagonal.
neighbours(P::Matrix, ::Int) = axes(P, 1)
neighbours(P::SparseRows, j::Int) = (i + 1 for i in row_indices(P, j))
matrix_entry(P::Matrix, i::Int, j::Int) = P[i, j]
matrix_entry(P::SparseRows, i::Int, j::Int) = P.values[position_of(P, j, i)]
