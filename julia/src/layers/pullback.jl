"""
    backward(program, params, X, solution, dY) -> (grads, dX)

Pull the cotangent `dY` of `solution.y` back to the parameters, summed over samples, and to `X`.
It warns of samples that did not converge or whose reverse pass failed.
"""
function backward(
    program::Program,
    params,
    X::Inputs{T},
    solution::Solution{T},
    dY::AbstractMatrix,
) where {T}
    grads, dX, failed = reverse_pass(program, params, X, solution.states, convert(Matrix{T}, dY))
    doubtful = count(failed .| .!converged(solution))
    doubtful == 0 ||
        @warn "The gradients of $doubtful samples may be wrong: their solves did not converge."
    return shaped_like(params, grads), dX
end

shaped_like(params::NamedTuple, grads::Dict) = NamedTuple{keys(params)}(map(
    name -> grads[name],
    keys(params),
))
shaped_like(params::AbstractDict, grads::Dict) = Dict(
    name => grads[Symbol(name)]
    for name in keys(params)
)

"`backward` without the warning, on a solution's `states`: `(grads, dX, failed)`."
function reverse_pass(
    program::Program,
    params,
    X::Inputs{T},
    states::Vector{Matrix{T}},
    dY::Matrix{T},
    limits::RowLimits = RowLimits(),
) where {T}
    @nospecialize program params
    prepared, dX = invokelatest(prepare, program, params, T), zeros(T, size(X, 1), size(X, 2))
    grads, failed = invokelatest(pull_to_all, Rows(dX), prepared, Rows(X, limits), states, dY)
    return grads, dX, failed::Vector{Bool}
end

"""
    pullback(prepared, rows, solution, dY) -> (d_shared, d_rows, failed)

Pull the cotangent `dY` of `solution.y` back to the shared arrays, summed over the samples, and to
each array of `rows`. A sample whose state or reverse pass is not finite adds nothing to the
gradients, and is marked in `failed`, as is one whose linear system was not solved.
"""
function pullback(prepared::Prepared{T}, rows, solution::Solution{T}, dY::AbstractMatrix) where {T}
    data = Rows{T}(rows)
    d_rows = Dict{Symbol, Array}()
    for (name, array) in pairs(rows)
        shape = array isa SparseRows ? (array.features, data.count) : size(array)
        d_rows[Symbol(name)] = zeros(hasfield(RowLimits, Symbol(name)) ? Float64 : T, shape)
    end
    d_shared, failed = pull_to_all(
        Rows{T}(d_rows),
        prepared,
        data,
        solution.states,
        convert(Matrix{T}, dY),
    )
    return d_shared, d_rows, failed
end

function pull_to_all(d_rows::Rows{T}, prepared::Prepared{T}, rows::Rows{T}, states, dY) where {T}
    d_shared = zero_gradients(prepared)
    failed = pullback!(d_shared, d_rows, prepared, rows, states, dY)
    return gradients_by_name(d_shared), failed
end

function zero_gradients(prepared::Prepared{T}) where {T}
    (; B, parameters) = prepared.shared
    zeroed = Params{T}()
    for (name, array) in parameters
        zeroed[name] = invokelatest(zero, array)::Array{T}
    end
    return Shared{T}(B === nothing ? nothing : zeros(T, extent(B)), zeroed)
end

function gradients_by_name(d_shared::Shared{T}) where {T}
    (; B, parameters) = d_shared
    B === nothing || (parameters[:B] = B::Matrix{T})
    return parameters
end

"""
    pullback!(d_shared, d_rows, prepared, rows, states, dY) -> failed

`pullback`, into the arrays that `d_shared` and `d_rows` hold. Products for the others are skipped.
"""
function pullback!(
    d_shared::Shared{T},
    d_rows::Rows{T},
    prepared::PreparedProgram{T},
    rows::Rows{T},
    states::Vector{Matrix{T}},
    dY::Matrix{T},
) where {T}
    (; count, x), state = rows, only(states)
    sparse = x === nothing || mostly_zero(x)
    layer = only(layers!(prepared, rows, 1, clamp(count, 1, BLOCK_ROWS), sparse, true))
    height = size(layer.states, 1)
    size(state) in ((height, count), (height + terms(layer), count)) ||
        throw(DimensionMismatch("the solution does not belong to this program and X"))
    size(dY) == (layer.outputs, count) || throw(DimensionMismatch("dY must have the shape of y"))
    size(state, 1) > height && ((layer.z, layer.z_before) = (state, height))
    layer.starts, layer.d_data = state, d_rows
    job = Reversing{T}(layer, dY, d_shared.B, fill(OVERFLOWED, count), true, true)
    usable = collect(1:count)
    while true
        with_team(team -> reverse_blocks!(job, usable, team), team_size(batch_work(layer)))
        # An overflow has spoilt the sums, so they are made again without its row.
        before = length(usable)
        length(filter!(row -> job.reversals[row] != OVERFLOWED, usable)) == before && break
    end
    for (name, array) in d_shared.parameters
        unpad!(array::VecOrMat{T}, collect_gradient!(layer, name))
    end
    return Bool[reversal in (INEXACT, OVERFLOWED) for reversal in job.reversals]
end

"The gradient of `B` is begun in the `first` block of rows, and unpacked to `dB` in the `last`."
mutable struct Reversing{T}
    const layer::Layer{T}
    const dY::Matrix{T}
    const dB::Union{Nothing, Weights{T}}
    const reversals::Vector{Reversal}
    first::Bool
    last::Bool
end

function reverse_blocks!(job::Reversing{T}, rows::Vector{Int}, team::Team) where {T}
    (; layer, dB) = job
    front, dX, dZ = layer.front,
        something(layer.d_data.x, zeros(T, 0, 0))::Matrix{T},
        layer.d_data.z
    isempty(rows) && foreach(clear_gradients!, layer.workspaces)
    foreach(array -> fill!(array, 0), (dX, dZ))
    foreach(array -> fill!(array, 0), values(layer.d_data.parameters))
    foreach(array -> fill!(array, 0), arrays(layer.d_data.limits))
    dB === nothing || (front !== nothing && !isempty(rows)) || fill!(parent(dB), 0)
    multiplies, sums = isempty(layer.z), front !== nothing && dB !== nothing
    if front !== nothing
        (multiplies || !isempty(dX)) && pack!(front.weights, team)
        size(front.dX, 1) == size(dX, 1) || (front.dX = zeros(T, size(dX, 1), capacity(layer)))
        sums && length(rows) > BLOCK_ROWS && isempty(front.sums) && (front.sums = new_panels(dB))
    end
    for block in blocks(1:length(rows), BLOCK_ROWS)
        select!(layer, view(rows, block))
        job.first, job.last = first(block) == 1, last(block) == length(rows)
        parallel(gather_chunk!, team, layer, chunks(layer))
        multiplies && multiply!(front::Affine{T}, team)
        sorts = sums && !multiplies && front.batch.sparse
        parallel(reverse_item!, team, job, chunks(layer), Int(sorts))
        sums && parallel(add_panel!, team, job, panel_count(dB))
        for (slot, row) in enumerate(layer.rows)
            front === nothing || copy_columns!(dX, row, front.dX, slot, size(dX, 1))
            copy_columns!(dZ, row, layer.V, slot, size(dZ, 1))
            job.reversals[row] = layer.reversals[slot]
        end
    end
    return nothing
end

"A chunk of rows, or the sort that no product has come with."
function reverse_item!(job::Reversing{T}, chunk::Int, worker::Int) where {T}
    layer = job.layer
    chunk > chunks(layer) && return list_by_feature!((layer.front::Affine{T}).batch)
    job.first && clear_gradients!(layer.workspaces[chunk])
    for slot in slots(layer, chunk)
        copy_columns!(layer.dY, slot, job.dY, layer.rows[slot], layer.outputs)
    end
    return reverse_chunk!(layer, chunk, worker)
end

function add_panel!(job::Reversing{T}, index::Int, worker::Int) where {T}
    front, first = job.layer.front::Affine{T}, job.first
    panel = first && job.last ? spare_panel!(front.weights, worker) : front.sums[index]
    checkpoint(length(panel))
    i = panel_lanes(T)
    @raw panel each_gradient(
        (k, g) -> panel[i, k] = first ? g : panel[i, k] + g,
        front,
        index,
        worker,
    )
    job.last && unpack_panel!(job.dB::Weights{T}, panel, index)
    return nothing
end
