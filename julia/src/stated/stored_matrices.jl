# A batch's matrix is dense and transposed, or it is stored entries. Those have the size
# `(1, entries, samples)`, and their `coordinates` have the size `(2, entries, samples)` and count
# from zero. Entries may come in any order. Repeated ones add up, and those outside the matrix are
# padding, as in JAX.

const Coordinates = Array{Int32, 3}

"The coordinates of a dense matrix."
const DENSE = zeros(Int32, 0, 0, 1)

is_dense(coordinates::Coordinates) = size(coordinates, 1) == 0

is_shared(array::Array, coordinates::Coordinates) = size(array, 3) == size(coordinates, 3) == 1

"Call `f(k, row, column)` for each stored entry of `sample` that lies in an `m` by `n` matrix."
@inline function each_stored(f::F, coordinates::Coordinates, sample::Int, m::Int, n::Int) where {F}
    slot = min(sample, size(coordinates, 3))
    @inbounds for k in axes(coordinates, 2)
        row, column = coordinates[1, k, slot] + 1, coordinates[2, k, slot] + 1
        1 <= row <= m && 1 <= column <= n && f(k, row, column)
    end
    return nothing
end

"Which entries of the transposed matrix are stored, or not zero, in some sample."
function pattern_of(array::Array{Float64, 3}, coordinates::Coordinates, m::Int, n::Int)
    pattern = zeros(Bool, n, m)
    for sample in axes(coordinates, 3)
        each_stored((_, i, j) -> pattern[j, i] = true, coordinates, sample, m, n)
    end
    for sample in (is_dense(coordinates) ? axes(array, 3) : Base.OneTo(0))
        before = (sample - 1) * length(pattern)
        full = true
        @inbounds @simd for k in eachindex(pattern)
            full &= pattern[k] |= array[before + k] != 0
        end
        full && break
    end
    return pattern
end

"The same entries as keys for `pattern_of_keys`, some perhaps twice."
function keys_of(array::Array{Float64, 3}, coordinates::Coordinates, m::Int, n::Int)
    is_dense(coordinates) && return findall(vec(pattern_of(array, coordinates, m, n))) .- 1
    keys = sizehint!(Int[], size(coordinates, 2))
    for sample in axes(coordinates, 3)
        each_stored((_, i, j) -> push!(keys, (i - 1) * n + j - 1), coordinates, sample, m, n)
    end
    return keys
end

"Write the matrix of `sample` to `G`, whose pattern has room for it."
function read_matrix!(
    G::SparseRows,
    array::Array{Float64, 3},
    coordinates::Coordinates,
    sample::Int,
)
    slot, m, n = min(sample, size(array, 3)), size(G, 2), size(G, 1)
    if is_dense(coordinates)
        for i in 1:m, k in entries(G, i)
            G.values[k] = array[G.indices[k] + 1, i, slot]
        end
        return G
    end
    fill!(G.values, 0)
    each_stored(coordinates, sample, m, n) do k, i, j
        # Entries mostly come in the pattern's own order.
        is_next = k in entries(G, i) && G.indices[k] + 1 == j
        G.values[is_next ? k : position_of(G, i, j)] += array[1, k, slot]
    end
    return G
end

"Make the dense and transposed `to` the matrix of `sample`, and return whether that changed it."
function replace_with!(
    to::Matrix,
    array::Array,
    coordinates::Coordinates,
    sample::Int,
    scratch::Vector,
)
    slot, (n, m) = min(sample, size(array, 3)), size(to)
    fill!(resize!(scratch, length(to)), 0)
    each_stored(coordinates, sample, m, n) do k, i, j
        @inbounds scratch[(i - 1) * n + j] += array[1, k, slot]
    end
    return replace_with!(to, scratch, 1)
end
