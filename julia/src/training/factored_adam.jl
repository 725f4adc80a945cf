# Adam on the `B` of inputs `x = Q'e`, where a sample's entries `e` are far fewer than its inputs.
#
# Since `B x = W e` with `W = B Q'`, both products of a step need only the entries. Adam still
# updates `B`, whose gradient is that of `W` times `Q`, so the steps are those on the plain inputs.

"""
The matrix `Q`, by the differences of its rows. Row `k` of `Q` is row `k` of `differences`, plus row
`k - 1` of `Q` if it `continues[k]`. The rows for a column's ramps then have one entry each.
"""
struct InputBasis{T}
    differences::SparseRows{T}
    continues::Vector{Bool}
end

"The basis of inputs that are given as they are."
InputBasis{T}() where {T} = InputBasis{T}(SparseRows(0, [0], Int32[], T[]), Bool[])

Base.isempty(basis::InputBasis) = isempty(basis.continues)

"Whether the basis takes so many `entries` to so many `inputs`."
function fits(basis::InputBasis, entries::Int, inputs::Int)
    isempty(basis) && return entries == inputs
    (; differences, continues) = basis
    return size(differences, 2) == length(continues) == entries &&
        all(index -> 0 <= index < inputs, differences.indices)
end

"""
The front end's panels hold `W`. `packed` has the panels of `B`, and `gradient` those of its
gradient, which are zero between steps. The other fields are as in `PanelAdam`.
"""
mutable struct FactoredAdam{T}
    const front::Affine{T}
    const basis::InputBasis{T}
    const B::Matrix{T}
    const packed::Panels{T}
    const gradient::Panels{T}
    const first::Panels{T}
    const second::Panels{T}
    const scales::Vector{T}
    const signs::SignRule{T}
end

function FactoredAdam(
    basis::InputBasis{T},
    B::Matrix,
    front,
    first,
    second,
    scales,
    signs,
) where {T}
    weights, packed = front.weights, pack(B)
    weights.panels = new_panels(weights.B)
    weights.packed = true
    foreach((W, panel) -> fold!(W, panel, basis), weights.panels, packed)
    arrays = packed, Matrix{T}[zero(panel) for panel in packed], pack(first), pack(second)
    return FactoredAdam{T}(front, basis, B, arrays..., scales, pad_to_panels(signs))
end

"`W = B Q'`, for one panel of each."
function fold!(W::Matrix{T}, B::Matrix{T}, basis::InputBasis{T}) where {T}
    (; offsets, indices, values) = basis.differences
    continues, i = basis.continues, panel_lanes(T)
    @raw W B offsets indices values begin
        column = zero(Vec{panel_height(T), T})
        for k in eachindex(continues)
            column = continues[k] ? column : zero(column)
            @rolled for position in (offsets[k] + 1):offsets[k + 1]
                column = muladd(B[i, indices[position] + 1], values[position], column)
            end
            W[i, k] = column
        end
    end
    return nothing
end

"`gradient += dW Q`, for one panel of each. This is the adjoint of `fold!`."
function unfold!(gradient::Matrix{T}, dW::Matrix{T}, basis::InputBasis{T}) where {T}
    (; offsets, indices, values) = basis.differences
    continues, i = basis.continues, panel_lanes(T)
    @raw gradient dW offsets indices values begin
        column = zero(Vec{panel_height(T), T})
        for k in reverse(eachindex(continues))
            column += dW[i, k]
            @rolled for position in (offsets[k] + 1):offsets[k + 1]
                j = indices[position] + 1
                gradient[i, j] = muladd(column, values[position], gradient[i, j])
            end
            column = continues[k] ? column : zero(column)
        end
    end
    return nothing
end

multiply!(optimiser::FactoredAdam, pool::ThreadPool) = multiply!(optimiser.front, pool)
part_count(optimiser::FactoredAdam) = length(optimiser.packed)

function update_part!(adam::FactoredAdam{T}, index::Int, step::AdamStep{T}, worker::Int) where {T}
    (; front, basis, scales, signs) = adam
    B, gradient = adam.packed[index], adam.gradient[index]
    first, second = adam.first[index], adam.second[index]
    W, i = front.weights.panels[index], panel_lanes(T)
    # This step has no more use for `W`, which can thus hold its own gradient.
    @raw W each_gradient((k, g) -> W[i, k] = g, front, index, worker)
    unfold!(gradient, W, basis)
    @raw B gradient first second scales for k in 1:length(adam.scales)
        adam_entries!(B, first, second, i, k, gradient[i, k], step, scales[k])
        keep_signs!(B, i, k, signs, panel_lanes(T, index))
        gradient[i, k] = zero(Vec{panel_height(T), T})
    end
    return fold!(W, B, basis)
end

end_step!(::FactoredAdam, ::AdamStep, ::Int, ::ThreadPool) = true

function write_back!(optimiser::FactoredAdam{T}, first::Matrix{T}, second::Matrix{T}) where {T}
    unpack!(optimiser.B, optimiser.packed)
    unpack!(first, optimiser.first)
    unpack!(second, optimiser.second)
    return nothing
end
