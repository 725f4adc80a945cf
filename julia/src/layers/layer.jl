# One program with its parameters, run on a batch in phases that a pool shares: gather the samples,
# get their offsets `z`, solve each sample, and the same in reverse.

"What came of a sample's reverse pass. A `FLAT` sample had a cotangent and still gave no gradient."
@enum Reversal::UInt8 REVERSED FLAT INEXACT OVERFLOWED

"""
A batch has a *slot* for each of its samples, and the slots are cut into *chunks*, each with a
workspace, a solver and gradient sums of its own. The cut does not depend on the number of threads,
so neither does any result.
"""
Base.@kwdef mutable struct Layer{T}
    const program::Program
    const outputs::Int
    const blind::Int # the leading terms that do not see the input
    const front::Union{Nothing, Affine{T}}
    const workspaces::Vector{Workspace{T}}
    const solvers::Vector{Solver{T}}
    stopping::Stopping{T} = Stopping{T}(0, 0)
    # By slot:
    const samples::Vector{Int} = Int[] # their positions in `data`
    const Z::Matrix{T}                 # the offsets, without `b`
    const V::Matrix{T}                 # their cotangents
    const states::Matrix{T}            # `y`, and then what the solver saved
    const outcomes::Vector{Outcome{T}} = Vector{Outcome{T}}(undef, size(Z, 2))
    const reversals::Vector{Reversal} = fill(REVERSED, size(V, 2))
    dY::Matrix{T} = zeros(T, outputs, size(V, 2))
    # By sample:
    data::Samples{T}
    d_data::Samples{T} = Samples{T}()  # the gradients of `data` that are wanted
    starts::Matrix{T} = zeros(T, 0, 0) # starting points, or states in the reverse pass
    z::Matrix{T} = data.z              # offsets, unless `front` computes them,
    z_before::Int = 0                  # which follow this many other entries of each column
end

# Each chunk has its own copy of the gradients, which takes time to sum and memory to hold.
function chunk_count(samples::Int, parameters::Int)
    wanted = max(samples ÷ 16, parameters > 50_000 ? min(samples ÷ 2, 4) : 1)
    return clamp(min(wanted, max(2^24 ÷ parameters, 2)), 1, 16)
end

capacity(layer::Layer) = length(layer.outcomes)
terms(layer::Layer) = layer.workspaces[1].terms
chunks(layer::Layer) = length(layer.workspaces)
slots(layer::Layer, chunk::Int) = portion(length(layer.samples), chunks(layer), chunk)

"The slots of a chunk, in the groups that its solver takes together. These share all parameters."
function slot_groups(layer::Layer, solver::Solver, chunk::Int)
    return blocks(slots(layer, chunk), isempty(layer.data.parameters) ? group_size(solver) : 1)
end

function blocks(range::UnitRange{Int}, size::Int)
    return (start:min(start + size - 1, last(range)) for start in first(range):size:last(range))
end

"The threads worth starting for a number of multiplications in each batch."
pool_size(work::Int) = clamp(work ÷ 100_000, 1, 16)

"About how many multiplications one sample takes."
function sample_work(::Type{T}, inputs::Int, n::Int, terms::Int) where {T}
    return terms * inputs + 50 * padded(T, terms) * n
end

function batch_work(layer::Layer{T}) where {T}
    inputs = layer.front === nothing ? 0 : layer.front.batch.features
    return capacity(layer) * sample_work(T, inputs, length(layer.workspaces[1].y), terms(layer))
end

"Choose the batch. Its inputs are the columns `inputs` of the front end's source."
function select!(layer::Layer, samples::AbstractVector{Int}, inputs::AbstractVector{Int} = samples)
    copyto!(resize!(layer.samples, length(samples)), samples)
    front = layer.front
    front === nothing || select!(front.batch, inputs)
    return layer
end

function gather_chunk!(layer::Layer, chunk::Int, ::Int)
    (; front, states, starts, z, Z) = layer
    for slot in slots(layer, chunk)
        sample = layer.samples[slot]
        ahead = layer.samples[min(slot + ROWS_AHEAD, end)]
        prefetch(Raw(starts), 1, ahead, min(size(starts, 1), 64))
        front === nothing || gather!(front.batch, slot)
        for j in 1:min(size(starts, 1), size(states, 1))
            states[j, slot] = starts[j, sample]
        end
        isempty(z) && continue
        first = (sample - 1) * size(z, 1) + layer.z_before + 1
        copyto!(Z, (slot - 1) * size(Z, 1) + 1, z, first, terms(layer))
    end
    return nothing
end

"Load a sample's data, and its first `given` variables. The rest of `y` is zero."
function begin_sample!(workspace::Workspace, layer::Layer, b, chunk::Int, slot::Int, given::Int)
    checkpoint()
    isempty(layer.data.parameters) || load_parameters!(layer, chunk, layer.samples[slot])
    isempty(layer.data.constraints) || load_constraints!(layer, chunk, layer.samples[slot])
    z, Z = workspace.z, layer.Z
    @raw z Z b each_lane(i -> z[i] = Z[i, slot] + b[i], z)
    # Other threads have last used most of these.
    prefetch(Raw(Z), 1, slot + 1, min(length(z), 1024))
    isempty(layer.V) || prefetch(Raw(layer.V), 1, slot, min(length(z), 1024))
    copyto!(z, 1, b, 1, layer.blind)
    copy_columns!(fill!(workspace.y, 0), 1, layer.states, slot, given)
    return nothing
end

@noinline function load_parameters!(layer::Layer, chunk::Int, sample::Int)
    for (name, array) in layer.data.parameters
        (; value, gradient) = layer.workspaces[chunk].parameters[name]
        height, columns = size(array)
        copy_columns!(value, 1, array, (sample - 1) * columns + 1, height, columns)
        invokelatest(mask!, layer.program, name, value)
        fill!(gradient, 0)
    end
    invokelatest(refresh!, layer.solvers[chunk])
    return nothing
end

@noinline function load_constraints!(layer::Layer, chunk::Int, sample::Int)
    region = getfield(layer.solvers[chunk], :region)::Union{Region, CurvedRegion}
    return load_sample!(region, layer.data.constraints, sample)
end

@noinline function store_gradients!(layer::Layer, chunk::Int, sample::Int)
    for (name, array) in layer.d_data.parameters
        gradient = layer.workspaces[chunk].parameters[name].gradient
        height, columns = size(array)
        invokelatest(mask!, layer.program, name, gradient)
        copy_columns!(array, (sample - 1) * columns + 1, gradient, 1, height, columns)
    end
    return nothing
end

function store_state!(layer::Layer{T}, workspace::Workspace{T}, slot::Int) where {T}
    (; y, saved) = workspace
    first = (slot - 1) * size(layer.states, 1) + 1
    copyto!(layer.states, first, y, 1, length(y))
    copyto!(layer.states, first + length(y), saved, 1, length(saved))
    return nothing
end

"Hand a sample's `dz` on to `b` and `B`, and judge its reverse pass."
function store_cotangent!(layer::Layer, dz::Vector, db::Matrix, slot::Int, solved::Bool)
    V = layer.V
    total = @raw V dz db sum_lanes(dz) do i
        V[i, slot] = dz[i]
        db[i] += dz[i]
        abs(dz[i])
    end
    V[1:layer.blind, slot] .= 0
    reversal = total == 0 ? FLAT : REVERSED
    layer.reversals[slot] = !isfinite(total) ? OVERFLOWED : solved ? reversal : INEXACT
    return nothing
end

solve_chunk!(layer::Layer, chunk::Int, ::Int) = solve_slots!(layer.solvers[chunk], layer, chunk)

function solve_slots!(solver::Solver, layer::Layer, chunk::Int)
    b = layer.workspaces[chunk].parameters[:b].value
    for group in slot_groups(layer, solver, chunk)
        solve_group!(solver, layer, b, chunk, group)
    end
    return nothing
end

function solve_group!(solver::Solver{T}, layer::Layer{T}, b::Matrix{T}, chunk::Int, group) where {T}
    for (k, slot) in enumerate(group)
        _, workspace = member(solver, layer.workspaces[chunk], k)
        begin_sample!(workspace, layer, b, chunk, slot, size(layer.starts, 1))
    end
    minimise_together!(solver, length(group), layer.stopping)
    for (k, slot) in enumerate(group)
        own, workspace = member(solver, layer.workspaces[chunk], k)
        layer.outcomes[slot] = minimise!(own, workspace, layer.stopping)
        store_state!(layer, workspace, slot)
    end
    return nothing
end

function reverse_chunk!(layer::Layer, chunk::Int, ::Int)
    reverse_slots!(layer.solvers[chunk], layer, chunk)
    return end_chunk!(layer, chunk)
end

"Complete the gradients of a chunk whose samples are reversed."
function end_chunk!(layer::Layer, chunk::Int)
    for (; gradient, later) in values(layer.workspaces[chunk].parameters)
        complete!(gradient, later)
    end
    front = layer.front
    front === nothing || pull_inputs!(front, slots(layer, chunk))
    return nothing
end

function reverse_slots!(solver::Solver{T}, layer::Layer{T}, chunk::Int) where {T}
    b = layer.workspaces[chunk].parameters[:b]
    for group in slot_groups(layer, solver, chunk)
        for (k, slot) in enumerate(group)
            _, workspace = member(solver, layer.workspaces[chunk], k)
            (; y, dy, dz, saved) = workspace
            begin_sample!(workspace, layer, b.value, chunk, slot, length(y))
            first = (slot - 1) * size(layer.states, 1) + length(y) + 1
            copyto!(saved, 1, layer.states, first, length(saved))
            copy_columns!(fill!(dy, 0), 1, layer.dY, slot, layer.outputs)
            fill!(dz, 0)
        end
        adjoint_together!(solver, length(group), false)
        for (k, slot) in enumerate(group)
            own, workspace = member(solver, layer.workspaces[chunk], k)
            sample = layer.samples[slot]
            solved = adjoint!(own, workspace, false)
            store_cotangent!(layer, workspace.dz, b.gradient, slot, solved)
            isempty(layer.d_data.parameters) || store_gradients!(layer, chunk, sample)
            store_constraint_gradients!(layer.d_data.constraints, solver, workspace.y, sample)
        end
    end
    return nothing
end

function clear_gradients!(workspace::Workspace)
    for (; gradient, later) in values(workspace.parameters)
        fill!(gradient, 0)
        later.count = 0
    end
    return nothing
end

"The gradient of the parameter `name`, summed over the chunks into the first one's array."
function collect_gradient!(layer::Layer{T}, name::Symbol) where {T}
    total = layer.workspaces[1].parameters[name].gradient
    for chunk in 2:chunks(layer)
        part = layer.workspaces[chunk].parameters[name].gradient
        each_lane(i -> total[i] += part[i], total)
    end
    mask!(layer.program, name, total)
    return total
end
