# The affine front end, which makes the offsets `Z = B X` of a batch and pulls `V = dZ` back. The
# layer adds `b`.

"""
`B`, which is packed when a product first needs that, and room for one panel in each thread. A panel
is marked `finite` as it is packed, while it is in the cache.
"""
mutable struct InputWeights{T}
    B::Weights{T}
    panels::Panels{T}
    packed::Bool
    const finite::Vector{Bool}
    const spare::Panels{T}
end

function InputWeights(B::Weights{T}) where {T}
    spare = fill(zeros(T, 0, 0), Threads.nthreads())
    return InputWeights{T}(B, Matrix{T}[], false, zeros(Bool, panel_count(B)), spare)
end

function reload!(weights::InputWeights{T}, B::Weights{T}) where {T}
    weights.B = B
    weights.packed = false
    fill!(weights.finite, false)
    return nothing
end

is_finite(weights::InputWeights) = all(weights.finite) || is_finite(parent(weights.B))

function pack_panel!(panel::Matrix{T}, weights::InputWeights{T}, index::Int) where {T}
    pack_panel!(panel, weights.B, index)
    weights.finite[index] = is_finite(panel)
    return nothing
end

function spare_panel!(weights::InputWeights, worker::Int)
    isempty(weights.spare[worker]) && (weights.spare[worker] = new_panel(weights.B))
    return weights.spare[worker]
end

function pack!(weights::InputWeights, pool::ThreadPool)
    weights.packed && return nothing
    isempty(weights.panels) && (weights.panels = new_panels(weights.B))
    parallel(pack_item!, pool, weights, length(weights.panels))
    weights.packed = true
    return nothing
end

function pack_item!(weights::InputWeights, index::Int, ::Int)
    return pack_panel!(weights.panels[index], weights, index)
end

"The front end of one layer, whose `Z` and `V` it shares. `dX` is empty unless it is wanted."
mutable struct Affine{T}
    const weights::InputWeights{T}
    const batch::Batch{T}
    const Z::Matrix{T}
    const V::Matrix{T}
    const scratch::Vector{Matrix{T}}
    dX::Matrix{T}
    sums::Panels{T} # the gradient of `B`, over several blocks of samples
end

function Affine(weights::InputWeights{T}, batch::Batch{T}, Z::Matrix{T}, V::Matrix{T}) where {T}
    workers = isempty(V) ? 0 : Threads.nthreads()
    scratch = Matrix{T}[zeros(T, panel_height(T), size(V, 2) + TILE) for _ in 1:workers]
    return Affine{T}(weights, batch, Z, V, scratch, zeros(T, 0, 0), Matrix{T}[])
end

"`Z = B X` for the gathered batch, on one thread."
function multiply!(front::Affine{T}) where {T}
    (; weights, batch, Z) = front
    weights.packed || return multiply_unpacked!(Z, weights.B::Matrix{T}, batch)
    for (index, panel) in enumerate(weights.panels)
        multiply_panel!(Z, panel, index, batch)
    end
    return nothing
end

"The items of work that each panel is cut into, so that a few panels still give every thread one."
pieces(front::Affine) = max(min(Threads.nthreads(), 4) ÷ length(front.weights.panels), 1)
panel_items(front::Affine) = length(front.weights.panels) * pieces(front)

"The panel of an `item`, and its piece of `1:count`."
function panel_piece(front::Affine, item::Int, count::Int)
    index, piece = fldmod1(item, pieces(front))
    return index, portion(count, pieces(front), piece)
end

"`Z = B X` for the gathered batch, which is also made ready for `each_gradient`."
function multiply!(front::Affine, pool::ThreadPool)
    return parallel(multiply_item!, pool, front, panel_items(front), Int(front.batch.sparse))
end

function multiply_item!(front::Affine, item::Int, ::Int)
    item > panel_items(front) && return list_by_feature!(front.batch)
    index, slots = panel_piece(front, item, length(front.batch.rows))
    return multiply_panel!(front.Z, front.weights.panels[index], index, front.batch, slots)
end

"`dX = B'V` in some `slots`, if it is wanted."
function pull_inputs!(front::Affine, slots::UnitRange{Int})
    return multiply_transposed!(front.dX, front.weights.panels, front.V, slots)
end

"Call `use(k, g)` with each column of panel `index` of the batch's gradient of `B`."
@inline function each_gradient(
    use::F,
    front::Affine,
    index::Int,
    worker::Int,
    features = 1:front.batch.features,
) where {F}
    return each_gradient(use, front.V, index, front.batch, front.scratch[worker], features)
end
