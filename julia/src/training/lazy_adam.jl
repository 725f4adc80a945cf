# Adam on the `B` of wide, sparse inputs, in place. A batch touches few columns, and each of the
# others takes the steps that it has missed all at once, when it is next needed.

"""
The combined effect on an entry of consecutive steps in which its gradient is zero:

    θ ← shrink θ - rate m / (√v + rate / linear_rate),   m ← first m,   v ← second v

Step `t` of them subtracts `rateₜ β₁ᵗ m / (√(β₂ᵗ v) + εₜ)`. With weight decay, these sum to
`rate m / √v` if `√v ≫ ε`, and to `linear_rate m` if `√v ≪ ε`. The formula is exact in both limits.
"""
struct Missed
    shrink::Float64
    rate::Float64
    linear_rate::Float64
    first::Float64
    second::Float64
end

const NONE_MISSED = Missed(1, 0, 0, 1, 1)

"The effect of the `missed` steps followed by one more `step`."
function Missed(missed::Missed, step::AdamStep)
    first, second = β₁ * missed.first, β₂ * missed.second
    rate = missed.rate * step.shrink + step.rate * first / sqrt(second)
    linear_rate = missed.linear_rate * step.shrink + step.rate * first / step.ε
    return Missed(missed.shrink * step.shrink, rate, linear_rate, first, second)
end

"Every column catches up after this many batches, so no result depends on where a call ends."
const WINDOW = 64

"""
Column `k` has taken `taken[k]` steps since the window began, and `missed[taken[k] + 1]` is the
effect of the rest. The `listed` columns are those that the next parallel phase works on.
"""
mutable struct LazyAdam{T}
    const front::Affine{T}
    const B::Matrix{T}
    const first::Matrix{T}
    const second::Matrix{T}
    const scales::Vector{T}
    const signs::SignRule{T}
    const taken::Vector{Int}
    const missed::Vector{Missed}
    const listed::Vector{Int}
end

function LazyAdam(front::Affine{T}, first::Matrix, second::Matrix, scales, signs) where {T}
    B = front.weights.B::Matrix{T}
    taken = zeros(Int, size(B, 2))
    return LazyAdam{T}(front, B, first, second, scales, signs, taken, [NONE_MISSED], Int[])
end

"Whether a batch uses each feature of `X` too seldom to repay packing `B`."
is_thin(::Matrix, batch_size::Int) = false
function is_thin(X::SparseRows, batch_size::Int)
    return X.features >= 4096 && batch_size * last(X.offsets) <= 4.0 * X.features * size(X, 2)
end

"The number of parallel items that the listed columns, or a batch's samples, are cut into."
const LAZY_PARTS = 32

function listed_part(lazy::LazyAdam, part::Int)
    return view(lazy.listed, portion(length(lazy.listed), LAZY_PARTS, part))
end

"Call `f(i)` over an unpadded column, with `Lanes` for whole registers and an integer for the rest."
@inline function each_entry(f::F, ::Type{T}, height::Int) where {F, T}
    whole = height ÷ width(T) * width(T)
    for i in 1:width(T):whole
        @inline f(Lanes{width(T)}(i))
    end
    for i in (whole + 1):height
        @inline f(i)
    end
    return nothing
end

"Apply the missed steps to one `part` of the listed columns."
function catch_up_part!(lazy::LazyAdam{T}, part::Int, ::Int) where {T}
    (; B, first, second, taken) = lazy
    now = length(lazy.missed) - 1
    for k in listed_part(lazy, part)
        taken[k] == now && continue
        missed = lazy.missed[taken[k] + 1]
        shrink, rate = T(missed.shrink), T(missed.rate * lazy.scales[k])
        ε = missed.linear_rate > 0 ? T(missed.rate / missed.linear_rate) : one(T)
        decay_first, decay_second = T(missed.first), T(missed.second)
        @raw B first second each_entry(T, B.height) do i
            m, v = first[i, k], second[i, k]
            B[i, k] = B[i, k] * shrink - m * rate / (sqrt(v) + ε)
            first[i, k], second[i, k] = m * decay_first, v * decay_second
            keep_signs!(B, i, k, lazy.signs)
        end
        taken[k] = now
    end
    return nothing
end

"Bring every column up to date, and begin a new window."
function catch_up!(lazy::LazyAdam, pool::ThreadPool)
    length(lazy.missed) == 1 && return nothing
    copyto!(resize!(lazy.listed, length(lazy.taken)), eachindex(lazy.taken))
    parallel(catch_up_part!, pool, lazy, LAZY_PARTS)
    fill!(lazy.taken, 0)
    resize!(lazy.missed, 1)[1] = NONE_MISSED
    return nothing
end

"`Z = B X` for the gathered batch, after listing the columns that it uses and updating them."
function multiply!(lazy::LazyAdam, pool::ThreadPool)
    (; starts, stops) = lazy.front.batch.by_feature
    list_by_feature!(lazy.front.batch)
    empty!(lazy.listed)
    foreach(k -> starts[k] <= stops[k] && push!(lazy.listed, k), eachindex(starts))
    parallel(catch_up_part!, pool, lazy, LAZY_PARTS)
    return parallel(multiply_part!, pool, lazy, LAZY_PARTS)
end

function multiply_part!(lazy::LazyAdam, part::Int, ::Int)
    (; Z, batch) = lazy.front
    return multiply_unpacked!(Z, lazy.B, batch, portion(length(batch.rows), LAZY_PARTS, part))
end

part_count(::LazyAdam) = LAZY_PARTS

function update_part!(lazy::LazyAdam{T}, part::Int, step::AdamStep{T}, ::Int) where {T}
    (; B, first, second), V = lazy, lazy.front.V
    (; starts, stops, entries) = lazy.front.batch.by_feature
    for k in listed_part(lazy, part)
        scale, positions = lazy.scales[k], starts[k]:stops[k]
        @raw B first second V entries each_entry(T, B.height) do i
            g = zero(B[i, k])
            for position in positions
                (; index, value) = entries[position]
                g = muladd(V[i, Int(index)], value, g)
            end
            adam_entries!(B, first, second, i, k, g, step, scale)
            keep_signs!(B, i, k, lazy.signs)
        end
        lazy.taken[k] += 1
    end
    return nothing
end

"Record `step` as missed by every column that the batch lacks. Return whether the window ended."
function end_step!(lazy::LazyAdam, step::AdamStep, batch::Int, pool::ThreadPool)
    map!(missed -> Missed(missed, step), lazy.missed, lazy.missed)
    push!(lazy.missed, NONE_MISSED)
    batch % WINDOW == 0 || return false
    catch_up!(lazy, pool)
    return true
end

function write_back!(lazy::LazyAdam, ::Matrix, ::Matrix)
    return with_pool(pool -> catch_up!(lazy, pool), LAZY_PARTS)
end
