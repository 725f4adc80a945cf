"""
    backward(program, params, X, solution, dY) -> (grads, dX)

Pull the cotangent `dY` of `solution.y` back to the parameters, summed over samples, and to `X`.
It warns of samples that did not converge or whose reverse pass failed.
"""
function backward(program::Program, params, X::Inputs{T}, solution::Solution{T}, dY) where {T}
    grads, dX, failed = reverse_pass(program, params, X, solution.states, convert(Matrix{T}, dY))
    unconverged = count(failed .| .!converged(solution))
    if unconverged > 0
        @warn "The gradients of $unconverged samples may be wrong: their solves did not converge."
    end
    return shaped_like(params, grads), dX
end

shaped_like(params::NamedTuple, grads::Dict) = (; (name => grads[name] for name in keys(params))...)
shaped_like(params::AbstractDict, grads::Dict) = Dict(k => grads[Symbol(k)] for k in keys(params))

"`backward` without the warning, on a solution's `states`: `(grads, dX, failed)`."
function reverse_pass(
    program::Program,
    params,
    X::Inputs{T},
    states::Vector{Matrix{T}},
    dY::Matrix{T},
    constraints::ConstraintData = ConstraintData(),
) where {T}
    @nospecialize program params
    prepared = invokelatest(prepare, program, params, T)
    dX = zeros(T, size(X, 1), size(X, 2))
    samples = Samples(X, constraints)
    grads, failed = invokelatest(pullback_all!, Samples(dX), prepared, samples, states, dY)
    return grads, dX, failed::Vector{Bool}
end

"""
    pullback(prepared, samples, solution, dY) -> (d_shared, d_samples, failed)

Pull the cotangent `dY` of `solution.y` back to the shared arrays, summed over the samples, and to
each array of `samples`. A sample whose state or reverse pass is not finite adds nothing to the
gradients, and is marked in `failed`, as is one whose linear system was not solved.
"""
function pullback(prepared::Prepared{T}, samples, solution::Solution{T}, dY) where {T}
    data = Samples{T}(samples)
    d_samples = Dict{Symbol, Array}()
    for (name, array) in pairs(samples)
        shape = array isa SparseRows ? (array.features, data.count) : size(array)
        d_samples[Symbol(name)] = zeros(hasfield(ConstraintData, Symbol(name)) ? Float64 : T, shape)
    end
    dY = convert(Matrix{T}, dY)
    d_shared, failed = pullback_all!(Samples{T}(d_samples), prepared, data, solution.states, dY)
    return d_shared, d_samples, failed
end

"`pullback!` for every shared array. Returns their gradients by name, and which samples failed."
function pullback_all!(d_samples::Samples, prepared::Prepared, samples::Samples, states, dY)
    d_shared = zero_gradients(prepared)
    failed = pullback!(d_shared, d_samples, prepared, samples, states, dY)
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
    return B === nothing ? parameters : push!(parameters, :B => B::Matrix{T})
end

"""
    pullback!(d_shared, d_samples, prepared, samples, states, dY) -> failed

`pullback`, into the arrays that `d_shared` and `d_samples` hold. Products for the others are
skipped.
"""
function pullback!(
    d_shared::Shared{T},
    d_samples::Samples{T},
    prepared::PreparedProgram{T},
    samples::Samples{T},
    states::Vector{Matrix{T}},
    dY::Matrix{T},
) where {T}
    (; count, x) = samples
    state = only(states)
    sparse = x === nothing || mostly_zero(x)
    layer = only(layers!(prepared, samples, 1, clamp(count, 1, SAMPLES_PER_BLOCK), sparse, true))
    height = size(layer.states, 1)
    size(state) in ((height, count), (height + terms(layer), count)) ||
        throw(DimensionMismatch("the solution does not belong to this program and X"))
    size(dY) == (layer.outputs, count) || throw(DimensionMismatch("dY must have the shape of y"))
    if size(state, 1) > height
        layer.z, layer.z_before = state, height
    end
    layer.starts = state
    layer.d_data = d_samples
    job = Reversing{T}(layer, dY, d_shared.B, fill(OVERFLOWED, count), true, true)
    usable = collect(1:count)
    while true
        with_pool(pool -> reverse_blocks!(job, usable, pool), pool_size(batch_work(layer)))
        # An overflow has spoilt the sums, so they are made again without its sample.
        before = length(usable)
        length(filter!(sample -> job.reversals[sample] != OVERFLOWED, usable)) == before && break
    end
    for (name, array) in d_shared.parameters
        unpad!(array::VecOrMat{T}, collect_gradient!(layer, name))
    end
    return Bool[reversal in (INEXACT, OVERFLOWED) for reversal in job.reversals]
end

"The gradient of `B` is begun in the `first` block of samples, and unpacked to `dB` in the `last`."
mutable struct Reversing{T}
    const layer::Layer{T}
    const dY::Matrix{T}
    const dB::Union{Nothing, Weights{T}}
    const reversals::Vector{Reversal}
    first::Bool
    last::Bool
end

function reverse_blocks!(job::Reversing{T}, samples::Vector{Int}, pool::ThreadPool) where {T}
    (; layer, dB) = job
    (; front, d_data) = layer
    dX = something(d_data.x, zeros(T, 0, 0))::Matrix{T}
    dZ = d_data.z
    isempty(samples) && foreach(clear_gradients!, layer.workspaces)
    foreach(array -> fill!(array, 0), (dX, dZ))
    foreach(array -> fill!(array, 0), values(d_data.parameters))
    foreach(array -> fill!(array, 0), arrays(d_data.constraints))
    if dB !== nothing && (front === nothing || isempty(samples))
        fill!(parent(dB), 0)
    end
    multiplies = isempty(layer.z)
    sums = front !== nothing && dB !== nothing
    if front !== nothing
        (multiplies || !isempty(dX)) && pack!(front.weights, pool)
        if size(front.dX, 1) != size(dX, 1)
            front.dX = zeros(T, size(dX, 1), capacity(layer))
        end
        if sums && length(samples) > SAMPLES_PER_BLOCK && isempty(front.sums)
            front.sums = new_panels(dB)
        end
    end
    for block in blocks(1:length(samples), SAMPLES_PER_BLOCK)
        select!(layer, view(samples, block))
        job.first, job.last = first(block) == 1, last(block) == length(samples)
        parallel(gather_chunk!, pool, layer, chunks(layer))
        multiplies && multiply!(front::Affine{T}, pool)
        sorts = sums && !multiplies && front.batch.sparse
        parallel(reverse_item!, pool, job, chunks(layer), Int(sorts))
        sums && parallel(add_panel!, pool, job, panel_count(dB))
        for (slot, sample) in enumerate(layer.samples)
            front === nothing || copy_columns!(dX, sample, front.dX, slot, size(dX, 1))
            copy_columns!(dZ, sample, layer.V, slot, size(dZ, 1))
            job.reversals[sample] = layer.reversals[slot]
        end
    end
    return nothing
end

"Reverse a chunk. One further item sorts the batch by feature, if no forward product has done so."
function reverse_item!(job::Reversing{T}, chunk::Int, worker::Int) where {T}
    layer = job.layer
    chunk > chunks(layer) && return list_by_feature!((layer.front::Affine{T}).batch)
    job.first && clear_gradients!(layer.workspaces[chunk])
    for slot in slots(layer, chunk)
        copy_columns!(layer.dY, slot, job.dY, layer.samples[slot], layer.outputs)
    end
    return reverse_chunk!(layer, chunk, worker)
end

function add_panel!(job::Reversing{T}, index::Int, worker::Int) where {T}
    front = job.layer.front::Affine{T}
    first = job.first
    panel = first && job.last ? spare_panel!(front.weights, worker) : front.sums[index]
    checkpoint(length(panel))
    i = panel_lanes(T)
    @raw panel each_gradient(front, index, worker) do k, g
        panel[i, k] = first ? g : panel[i, k] + g
    end
    job.last && unpack_panel!(job.dB::Weights{T}, panel, index)
    return nothing
end
