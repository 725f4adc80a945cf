"""
    minimise y'P y / 2 + q'y    subject to    lower ≤ A y ≤ upper

One program in the caller's units, with `P` symmetric. Its last constraints may form cones. Those
mean that `A y - lower` lies in the cone, and their `upper` is not read.
"""
struct SparseProgram
    P::SparseRows{Float64}
    q::Vector{Float64}
    A::SparseRows{Float64}
    lower::Vector{Float64}
    upper::Vector{Float64}
end

"""
    minimise x'P x / 2 + q'x    subject to    G x + s = h,    s in the cones

The standard form of a `SparseProgram`, scaled. Each row of `G` is one of the `sides`, so a
constraint with two bounds comes twice. All samples of a batch share those, and a side that one
does not have is absent from it.

The matrices are scaled by `column_scales`, `row_scales` and `curvature_scale`, which depend on the
matrices alone. The sample's vectors then decide `point_size` and `objective_scale`, and `P` is
`curvature` times the stored matrix. All of these are powers of two, and round nothing.
"""
Base.@kwdef mutable struct ConicProgram
    const sides::Vector{Side}
    const P::HybridRows
    const G::HybridRows
    const cones::Tuple{LinearCones, SecondOrderCones, ExponentialCones}
    const q::Vector{Float64} = zeros(size(G.G, 1))
    const h::Vector{Float64} = zeros(length(sides))
    const column_scales::Vector{Float64} = one.(q)
    const row_scales::Vector{Float64} = one.(h)
    const column_scratch::Vector{Float64} = zero(q)
    const row_scratch::Vector{Float64} = zero(h)
    curvature_scale::Float64 = 1
    largest_curvature::Float64 = 0
    curvature::Float64 = 1
    point_size::Float64 = 1
    objective_scale::Float64 = 1
end

"Whether a `bound` on the side with this `sign` is there, and does not stand for infinity."
is_present(bound::Float64, sign::Float64) = sign * bound < VAST_BOUND

"""
The sides that any sample has, from bounds with a column for each sample. An equality takes the
upper side. The last `cone_rows` constraints have their lower sides only.
"""
function list_sides!(sides::Vector{Side}, lower::VecOrMat, upper::VecOrMat, cone_rows::Int)
    m = size(lower, 1)
    samples = 1:(size(lower, 2) == 1 ? size(upper, 2) : size(lower, 2))
    at(bounds::VecOrMat, i::Int, sample::Int) = @inbounds bounds[i, min(sample, end)]
    has_upper(i::Int, k::Int) = is_present(at(upper, i, k), 1.0) ||
        at(lower, i, k) >= at(upper, i, k)
    has_lower(i::Int, k::Int) = is_present(at(lower, i, k), -1.0) &&
        at(lower, i, k) < at(upper, i, k)
    empty!(sides)
    for i in 1:(m - cone_rows)
        any(k -> has_upper(i, k), samples) && push!(sides, Side(i, 1))
        any(k -> has_lower(i, k), samples) && push!(sides, Side(i, -1))
    end
    foreach(i -> push!(sides, Side(i, -1)), (m - cone_rows + 1):m)
    return sides
end

"A program with room for matrices that have the patterns of `P` and `A`."
function ConicProgram(P::SparseRows, A::SparseRows, sides::Vector{Side}, sizes::ConeSizes)
    n, m = size(A, 1), length(sides)
    G = sparse_pattern(k -> row_indices(A, sides[k].index), m, n)
    linear = m - row_count(sizes)
    stops = linear .+ cumsum(sizes.second_order)
    ranges = UnitRange{Int}[
        (stop - size + 1):stop
        for (stop, size) in zip(stops, sizes.second_order)
    ]
    extra_rows = (m + 1):(m + length(ranges))
    cones = (
        LinearCones(linear),
        SecondOrderCones(; ranges, extra_rows, u = zeros(m), scratch = zeros(n)),
        ExponentialCones(; heads = (m - 3 * sizes.exponential + 1):3:m),
    )
    return ConicProgram(; sides = copy(sides), P = HybridRows(zeroed(P)), G = HybridRows(G), cones)
end

"Call `f` with each of the program's blocks."
@inline function each_block(f::F, program::ConicProgram) where {F}
    map(f, program.cones)
    return nothing
end

linear_cones(program::ConicProgram) = first(program.cones)

"Whether side `k` is a linear inequality that the sample has."
function is_inequality(program::ConicProgram, k::Int)
    linear = linear_cones(program)
    return k in eachindex(linear) && linear.is_inequality[k]
end

"Without an objective any feasible point is a solution, with multipliers of zero."
function has_objective(program::ConicProgram)
    return program.curvature * program.largest_curvature > 0 || !iszero(program.q)
end

"Whether the program has only linear constraints."
is_linear(program::ConicProgram) = length(program.h) == length(eachindex(linear_cones(program)))

degree(program::ConicProgram) = sum(degree, program.cones)

"Give all entries of each cone the largest value among them."
function share_largest!(values::Vector{Float64}, program::ConicProgram)
    each_block(program) do block
        each_cone(range -> fill!(view(values, range), maximum(view(values, range))), block)
    end
    return values
end

"`out = P x`"
function multiply_curvature!(out::Vector{Float64}, program::ConicProgram, x::Vector{Float64})
    program.largest_curvature == 0 && return fill!(out, 0)
    multiply_rows!(out, program.P, x)
    return out .*= program.curvature
end

"`out = h τ - G x`, with zeros for the absent constraints."
function slacks!(out::Vector{Float64}, program::ConicProgram, x::Vector{Float64}, τ::Float64)
    h, linear = program.h, linear_cones(program)
    multiply_rows!(out, program.G, x)
    @inbounds @simd for k in eachindex(h)
        out[k] = muladd(h[k], τ, -out[k])
    end
    @inbounds @simd for k in eachindex(linear)
        out[k] = ifelse(linear.is_absent[k], 0.0, out[k])
    end
    return out
end

"The caller's variable `j` is `x[j]` times this."
variable_unit(program::ConicProgram, j::Int) = program.column_scales[j] * program.point_size

"The caller's multiplier of side `k`, with its sign, is `z[k]` times this."
function multiplier_unit(program::ConicProgram, k::Int)
    return program.sides[k].sign *
        program.row_scales[k] /
        (program.objective_scale * program.point_size)
end

"`h[k]` is the caller's bound of side `k` times this."
bound_scale(program::ConicProgram, k::Int) = program.sides[k].sign *
    program.row_scales[k] /
    program.point_size

"The largest size of an entry of `x`, none of which is NaN."
@inline function max_norm(x::AbstractVector{Float64})
    bits = 0
    @inbounds @simd for k in eachindex(x)
        bits = max(bits, reinterpret(Int64, abs(x[k])))
    end
    return reinterpret(Float64, bits)
end
