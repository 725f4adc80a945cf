# Adam on a packed `B`. Its gradient is used column by column, and never stored.

"Adam's `first` and `second` moments, packed like `B`. Column `k` has `scales[k]` times the rate."
mutable struct PanelAdam{T}
    const front::Affine{T}
    const first::Panels{T}
    const second::Panels{T}
    const scales::Vector{T}
    const signs::SignRule{T}
end

function PanelAdam(front::Affine{T}, first::Matrix, second::Matrix, scales, signs) where {T}
    weights = front.weights
    weights.panels = pack(weights.B::Matrix{T})
    weights.packed = true
    return PanelAdam{T}(front, pack(first), pack(second), scales, pad_to_panels(signs))
end

multiply!(optimiser::PanelAdam, pool::ThreadPool) = multiply!(optimiser.front, pool)
part_count(optimiser::PanelAdam) = panel_items(optimiser.front)

function update_part!(optimiser::PanelAdam{T}, part::Int, step::AdamStep{T}, worker::Int) where {T}
    (; front, scales, signs) = optimiser
    index, features = panel_piece(front, part, front.batch.features)
    B, first, second = front.weights.panels[index], optimiser.first[index], optimiser.second[index]
    @raw B first second scales each_gradient(front, index, worker, features) do k, g
        adam_entries!(B, first, second, panel_lanes(T), k, g, step, scales[k])
        keep_signs!(B, panel_lanes(T), k, signs, panel_lanes(T, index))
    end
    return nothing
end

end_step!(::PanelAdam, ::AdamStep, ::Int, ::ThreadPool) = true

function write_back!(optimiser::PanelAdam{T}, first::Matrix{T}, second::Matrix{T}) where {T}
    weights = optimiser.front.weights
    unpack!(weights.B::Matrix{T}, weights.panels)
    unpack!(first, optimiser.first)
    unpack!(second, optimiser.second)
    return nothing
end
