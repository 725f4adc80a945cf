# Quadratic programs as the caller gave them.

"""
The arrays of a batch of programs, or their gradients. `A` is transposed, as NumPy lays it out. The
last axis of each has one entry if the array is shared, and otherwise one for each sample.
"""
struct QuadraticData
    P::Array{Float64, 3}
    q::Matrix{Float64}
    A::Array{Float64, 3}
    lower::Matrix{Float64}
    upper::Matrix{Float64}
end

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
@enum Fault::UInt8 SOUND BAD_P BAD_Q BAD_A BAD_LOWER BAD_UPPER NOT_CONVEX TRIANGULAR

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
function is_one_triangle(P::Matrix{Float64})
    count = 0
    has_upper = has_lower = false
    is_small = true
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
