# Quadratic programs as the caller gave them.

"""
The arrays of a batch of programs, or their gradients. `A` is transposed, as NumPy lays it out. The last
axis of each has one entry if the array is shared, and otherwise one for each row.
"""
struct QuadraticData
    P::Array{Float64, 3}
    q::Matrix{Float64}
    A::Array{Float64, 3}
    lower::Matrix{Float64}
    upper::Matrix{Float64}
end

"The `relative_error` of each array, by the type in which it was given."
struct RelativeErrors
    P::Float64
    q::Float64
    A::Float64
    lower::Float64
    upper::Float64
end

"One program of a batch, in the caller's units. `A` is transposed."
mutable struct StatedProgram
    const P::Matrix{Float64}
    const q::Vector{Float64}
    const A::Matrix{Float64}
    const lower::Vector{Float64}
    const upper::Vector{Float64}
    errors::RelativeErrors
end

function StatedProgram(n::Int, m::Int)
    errors = RelativeErrors(0, 0, 0, 0, 0)
    return StatedProgram(zeros(n, n), zeros(n), zeros(n, m), zeros(m), zeros(m), errors)
end

"What is wrong with a row's arrays."
@enum Fault::UInt8 SOUND BAD_P BAD_Q BAD_A BAD_LOWER BAD_UPPER NOT_CONVEX TRIANGULAR

"Copy the array of `row` to `to`, and return whether that changed it."
function replace_with!(to::Array{Float64}, from::Array{Float64}, row::Int)
    before = (min(row, last(size(from))) - 1) * length(to)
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
Whether `P` is one triangle of a matrix, which is how some other solvers take it. One small entry does
not count: a check by finite differences adds it to a diagonal matrix.
"""
function is_one_triangle(P::Matrix{Float64})
    count, has_upper, has_lower, is_small = 0, false, false, true
    for j in axes(P, 2), i in 1:(j - 1)
        P[i, j] == P[j, i] == 0 && continue
        has_upper |= P[i, j] != 0
        has_lower |= P[j, i] != 0
        has_upper && has_lower && return false
        scale = sqrt(abs(P[i, i])) * sqrt(abs(P[j, j]))
        size = abs(P[i, j] + P[j, i])
        # A product that should be diagonal leaves rounding, perhaps on one side only.
        count += size > 1.0e-6 * scale
        is_small &= size <= 2.0e-3 * scale
    end
    return count > 1 || !is_small
end
