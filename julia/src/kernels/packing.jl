# The input weights `B`, packed into panels that are a few registers high. One panel is one item of
# parallel work, and fits a core's cache.

# A sparse product adds one column at a time. Eight accumulators hide the latency of each addition.
panel_height(::Type{T}) where {T} = min(8 * REGISTER_BYTES, 256) ÷ sizeof(T)

"The rows of the whole matrix that `panel` covers."
function panel_lanes(::Type{T}, panel::Int = 1) where {T}
    return Lanes{panel_height(T)}((panel - 1) * panel_height(T) + 1)
end

const Panels{T} = Vector{Matrix{T}}

"`B` stored by columns, or by rows as PyTorch and JAX do."
const Weights{T} = Union{Matrix{T}, Transpose{T, Matrix{T}}}

panel_count(B::Weights{T}) where {T} = cld(size(B, 1), panel_height(T))
new_panel(B::Weights{T}) where {T} = Matrix{T}(undef, panel_height(T), size(B, 2))
new_panels(B::Weights{T}) where {T} = Matrix{T}[new_panel(B) for _ in 1:panel_count(B)]

function pack(B::Weights)
    panels = new_panels(B)
    foreach(index -> pack_panel!(panels[index], B, index), eachindex(panels))
    return panels
end

function unpack!(B::Weights{T}, panels::Panels{T}) where {T}
    foreach(index -> unpack_panel!(B, panels[index], index), eachindex(panels))
    return B
end

"The number of rows of `B` above panel `index`, and the number in it."
function panel_rows(B::Weights{T}, index::Int) where {T}
    before = (index - 1) * panel_height(T)
    return before, min(panel_height(T), size(B, 1) - before)
end

function pack_panel!(panel::Matrix{T}, B::Weights{T}, index::Int) where {T}
    before, height = panel_rows(B, index)
    for first in (height ÷ width(T) * width(T) + 1):width(T):panel_height(T), k in axes(panel, 2)
        panel[Lanes{width(T)}(first), k] = zero(Vec{width(T), T})
    end
    B isa Matrix && return copy_rows!(panel, 0, B, before, height)
    return copy_transposed!(panel, 0, parent(B), before, size(B, 2), height)
end

function unpack_panel!(B::Weights{T}, panel::Matrix{T}, index::Int) where {T}
    before, height = panel_rows(B, index)
    B isa Matrix && return copy_rows!(B, before, panel, 0, height)
    return copy_transposed!(parent(B), before, panel, 0, height, size(B, 2))
end

"`to[to_before + i, :] = from[before + i, :]`, for `i` in `1:height`."
function copy_rows!(to::Matrix{T}, to_before::Int, from, before::Int, height::Int) where {T}
    P = panel_height(T)
    @inbounds for k in axes(from, 2)
        if height == P
            to[Lanes{P}(to_before + 1), k] = from[Lanes{P}(before + 1), k]
        else
            for i in 1:height
                to[to_before + i, k] = from[before + i, k]
            end
        end
    end
    return to
end

"`to[j, to_before + i] = from[i, before + j]`, for `i` in `1:rows` and `j` in `1:columns`."
function copy_transposed!(to::Matrix{T}, to_before, from, before, rows, columns) where {T}
    W = width(T)
    if min(rows, columns) < W
        @inbounds for j in 1:columns, i in 1:rows
            to[j, to_before + i] = from[i, before + j]
        end
        return to
    end
    # The long side is the inner loop, where the hardware's prefetcher can follow it.
    short, long = minmax(rows, columns)
    for across in 0:W:(short - 1), along in 0:W:(long - 1)
        # The last tile overlaps its neighbour.
        a, b = min(along, long - W), min(across, short - W)
        i, j = rows == long ? (a, b) : (b, a)
        transpose_tile!(to, j, to_before + i, from, i, before + j, Val(W))
    end
    return to
end

# Interleaving the first half of `W` vectors with the second, log₂ W times, transposes them.
@generated function transpose_tile!(to, to_i, to_j, from, i, j, ::Val{W}) where {W}
    names, half = [Symbol(:v, k) for k in 1:W], W ÷ 2
    mixed = [:(interleave($(names[k]), $(names[k + half]), Val($h))) for k in 1:half for h in 0:1]
    body = quote
        ($(names...),) = @ntuple $W k -> from[Lanes{W}(i + 1), j + k]
        @nexprs $(trailing_zeros(W)) _ -> ($(names...),) = ($(mixed...),)
        $((:(to[Lanes{W}(to_i + 1), to_j + $k] = $(names[k])) for k in 1:W)...)
        return nothing
    end
    return inlined(body)
end
