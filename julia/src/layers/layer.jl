# One program with its parameters, run on a batch in phases that a team shares: gather the rows,
# get their offsets `z`, solve each row, and the same in reverse.

"What came of a row's reverse pass. A `FLAT` row had a cotangent and still gave no gradient."
@enum Reversal::UInt8 REVERSED FLAT INEXACT OVERFLOWED

"""
The rows of a batch are cut into chunks, each with a workspace and gradient sums of its own. The
cut does not depend on the number of threads, so neither does any result.

`rows` says which rows of `data` the batch holds. Their offsets are read from `z`, below its first
`z_before` entries, and if `z` is empty the `front` computes them. A column of `states` holds a
row's `y` and then what its solver saved. `starts` has a starting point for each row of the data,
or no columns. `d_data` takes the gradients of the parameters that each row has of its own.
"""
mutable struct Layer{T}
    const program::Program
    const outputs::Int
    const blind::Int
    const front::Union{Nothing, Affine{T}}
    const workspaces::Vector{Workspace{T}}
    const solvers::Vector{Solver{T}}
    const Z::Matrix{T}
    const V::Matrix{T}
    const states::Matrix{T}
    const outcomes::Vector{Outcome{T}}
    const reversals::Vector{Reversal}
    const rows::Vector{Int}
    data::Rows{T}
    d_data::Rows{T}
    z::Matrix{T}
    z_before::Int
    limits::Limits{T}
    starts::Matrix{T}
    dY::Matrix{T}
end

# Each chunk has its own copy of the gradients, which takes time to sum and memory to hold.
function chunk_count(rows::Int, parameters::Int)
    wanted = max(rows ÷ 16, parameters > 50_000 ? min(rows ÷ 2, 4) : 1)
    return clamp(min(wanted, max(2^24 ÷ parameters, 2)), 1, 16)
end

capacity(layer::Layer) = length(layer.outcomes)
terms(layer::Layer) = layer.workspaces[1].terms
chunks(layer::Layer) = length(layer.workspaces)
slots(layer::Layer, chunk::Int) = portion(length(layer.rows), chunks(layer), chunk)

"The slots of a chunk, in the groups that its solver takes together. These share all parameters."
function slot_groups(layer::Layer, solver::Solver, chunk::Int)
    return blocks(slots(layer, chunk), isempty(layer.data.parameters) ? group_size(solver) : 1)
end

blocks(rows::UnitRange{Int}, size::Int) = (
    start:min(start + size - 1, last(rows))
    for start in first(rows):size:last(rows)
)

"The threads worth starting for a number of multiplications in each batch."
team_size(work::Int) = clamp(work ÷ 100_000, 1, 16)

row_work(::Type{T}, inputs::Int, n::Int, terms::Int) where {T} = terms * inputs +
    50 * padded(T, terms) * n

function batch_work(layer::Layer{T}) where {T}
    front, n = layer.front, length(layer.workspaces[1].y)
    return row_work(T, front === nothing ? 0 : front.batch.features, n, terms(layer)) *
        capacity(layer)
end

"Choose the batch. Its inputs are the columns `inputs` of the front end's source."
function select!(layer::Layer, rows::AbstractVector{Int}, inputs::AbstractVector{Int} = rows)
    copyto!(resize!(layer.rows, length(rows)), rows)
    front = layer.front
    front === nothing || select!(front.batch, inputs)
    return layer
end

function gather_chunk!(layer::Layer, chunk::Int, ::Int)
    (; front, states, starts, z, Z) = layer
    for slot in slots(layer, chunk)
        row = layer.rows[slot]
        prefetch(Raw(starts), 1, layer.rows[min(slot + ROWS_AHEAD, end)], min(size(starts, 1), 64))
        front === nothing || gather!(front.batch, slot)
        for j in 1:min(size(starts, 1), size(states, 1))
            states[j, slot] = starts[j, row]
        end
        isempty(z) && continue
        first = (row - 1) * size(z, 1) + layer.z_before + 1
        copyto!(Z, (slot - 1) * size(Z, 1) + 1, z, first, terms(layer))
    end
    return nothing
end

"Begin a row: load its data, and its first `known` variables. The rest of `y` is zero."
function load_row!(
    workspace::Workspace{T},
    layer::Layer{T},
    b::Matrix{T},
    chunk::Int,
    slot::Int,
    known::Int,
) where {T}
    checkpoint()
    isempty(layer.data.parameters) || load_parameters!(layer, chunk, layer.rows[slot])
    isempty(layer.data.limits) || load_limits!(layer, chunk, layer.rows[slot])
    z, Z = workspace.z, layer.Z
    @raw z Z b each_lane(i -> z[i] = Z[i, slot] + b[i], z)
    # Other threads have last used most of these.
    prefetch(Raw(Z), 1, slot + 1, min(length(z), 1024))
    isempty(layer.V) || prefetch(Raw(layer.V), 1, slot, min(length(z), 1024))
    copyto!(z, 1, b, 1, layer.blind)
    copy_columns!(fill!(workspace.y, 0), 1, layer.states, slot, known)
    return nothing
end

@noinline function load_parameters!(layer::Layer, chunk::Int, row::Int)
    for (name, array) in layer.data.parameters
        (; value, gradient) = layer.workspaces[chunk].parameters[name]
        height, columns = size(array)
        copy_columns!(value, 1, array, (row - 1) * columns + 1, height, columns)
        invokelatest(mask!, layer.program, name, value)
        fill!(gradient, 0)
    end
    invokelatest(refresh!, layer.solvers[chunk])
    return nothing
end

@noinline function load_limits!(layer::Layer, chunk::Int, row::Int)
    region = getfield(layer.solvers[chunk], :region)::Region
    return load_limits!(region, layer.data.limits, row)
end

@noinline function store_gradients!(layer::Layer, chunk::Int, row::Int)
    for (name, array) in layer.d_data.parameters
        gradient = layer.workspaces[chunk].parameters[name].gradient
        height, columns = size(array)
        invokelatest(mask!, layer.program, name, gradient)
        copy_columns!(array, (row - 1) * columns + 1, gradient, 1, height, columns)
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

"Hand a row's `dz` on to `b` and `B`, and judge its reverse pass."
function store_cotangent!(
    layer::Layer{T},
    dz::Vector{T},
    db::Matrix{T},
    slot::Int,
    solved::Bool,
) where {T}
    V = layer.V
    total = @raw V dz db sum_lanes(dz) do i
        V[i, slot] = dz[i]
        db[i] += dz[i]
        abs(dz[i])
    end
    V[1:layer.blind, slot] .= 0
    layer.reversals[slot] = !isfinite(total) ?
        OVERFLOWED :
        !solved ? INEXACT : total == 0 ? FLAT : REVERSED
    return nothing
end

solve_chunk!(layer::Layer, chunk::Int, ::Int) = solve_slots!(layer.solvers[chunk], layer, chunk)

function solve_slots!(solver::Solver, layer::Layer, chunk::Int)
    b = layer.workspaces[chunk].parameters[:b].value
    return foreach(
        group -> solve_group!(solver, layer, b, chunk, group),
        slot_groups(layer, solver, chunk),
    )
end

function solve_group!(solver::Solver{T}, layer::Layer{T}, b::Matrix{T}, chunk::Int, group) where {T}
    for (k, slot) in enumerate(group)
        _, workspace = member(solver, layer.workspaces[chunk], k)
        load_row!(workspace, layer, b, chunk, slot, size(layer.starts, 1))
    end
    minimise_together!(solver, length(group), layer.limits)
    for (k, slot) in enumerate(group)
        own, workspace = member(solver, layer.workspaces[chunk], k)
        layer.outcomes[slot] = minimise!(own, workspace, layer.limits)
        store_state!(layer, workspace, slot)
    end
    return nothing
end

function reverse_chunk!(layer::Layer, chunk::Int, ::Int)
    reverse_slots!(layer.solvers[chunk], layer, chunk)
    return end_chunk!(layer, chunk)
end

"Complete the gradients of a chunk whose rows are reversed."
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
            load_row!(workspace, layer, b.value, chunk, slot, length(y))
            first = (slot - 1) * size(layer.states, 1) + length(y) + 1
            copyto!(saved, 1, layer.states, first, length(saved))
            copy_columns!(fill!(dy, 0), 1, layer.dY, slot, layer.outputs)
            fill!(dz, 0)
        end
        adjoint_together!(solver, length(group), false)
        for (k, slot) in enumerate(group)
            own, workspace = member(solver, layer.workspaces[chunk], k)
            store_cotangent!(layer, workspace.dz, b.gradient, slot, adjoint!(own, workspace, false))
            isempty(layer.d_data.parameters) || store_gradients!(layer, chunk, layer.rows[slot])
            store_limits!(layer.d_data.limits, solver, workspace.y, layer.rows[slot])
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
