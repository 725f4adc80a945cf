# One program with its parameters, run on a batch in phases that a team shares: gather the rows,
# multiply by `B`, solve each row, and the same in reverse.

"What came of a row's reverse pass. A `FLAT` row had a cotangent and still gave no gradient."
@enum Reversal::UInt8 REVERSED FLAT INEXACT OVERFLOWED

"""
The rows of a batch are cut into chunks, each with a workspace and gradient sums of its own. The
cut does not depend on the number of threads, so neither does any result.

A column of `states` holds a row's `y` and then what its solver saved. `starts` has a starting
point for each row of the data, or no columns, and `rows` says which of them the batch holds.
"""
mutable struct Layer{T}
    const program::Program
    const outputs::Int
    const blind::Int
    const B::Matrix{T}
    const panels::Panels{T}
    const workspaces::Vector{Workspace{T}}
    const solvers::Vector{Solver{T}}
    const batch::Batch{T}
    const limits::Limits{T}
    const Z::Matrix{T}
    const V::Matrix{T}
    const states::Matrix{T}
    const outcomes::Vector{Outcome{T}}
    const reversals::Vector{Reversal}
    const scratch::Vector{Matrix{T}}
    rows::Vector{Int}
    starts::Matrix{T}
    dY::Matrix{T}
    dX::Matrix{T}
end

const Params{T} = Dict{Symbol, Array{T}}

"A copy of `array` as a matrix with padded columns."
function pad(array::VecOrMat{T}) where {T}
    rows = size(array, 1)
    result = zeros(T, padded(T, rows), size(array, 2))
    for column in axes(result, 2)
        copyto!(result, (column - 1) * size(result, 1) + 1, array, (column - 1) * rows + 1, rows)
    end
    return result
end

unpad!(array::VecOrMat{T}, from::Matrix{T}) where {T} = copyto!(
    array,
    view(from, axes(array, 1), :),
)

"""
    Layer(program, params, source, capacity, limits; features, panels, sparse, reversible)

A layer for batches of up to `capacity` rows of the first `features` features of `source`. One that
is not `reversible` serves one thread, and has one chunk.
"""
function Layer(
    program::Program,
    params::Params{T},
    source::Inputs{T},
    capacity::Int,
    limits::Limits{T};
    features::Int = size(source, 1),
    panels::Panels{T} = pack(params[:B]::Matrix{T}),
    sparse::Bool = mostly_zero(source),
    reversible::Bool,
) where {T}
    @nospecialize program
    B = params[:B]::Matrix{T}
    terms, n = size(B, 1), variables(program, params)::Int
    size(B, 2) == features ||
        throw(DimensionMismatch("B takes $(size(B, 2)) inputs, not $features"))
    size(params[:b]) == (terms,) ||
        throw(DimensionMismatch("b must have one entry for each row of B"))
    outputs = n - hidden(program)::Int
    min(terms, outputs, features) > 0 ||
        throw(ArgumentError("a program needs terms, inputs and outputs"))

    shared = Pair{Symbol, Matrix{T}}[]
    for (name, array) in params
        name === :B || push!(shared, name => mask!(program, name, pad(array))::Matrix{T})
    end
    count = reversible ? chunk_count(capacity, sum(pair -> length(pair.second), shared)) : 1
    workspaces = map(1:count) do _
        parameters = Dict{Symbol, Parameter{T}}()
        for (name, value) in shared
            parameters[name] = Parameter(value, reversible ? zero(value) : zeros(T, 0, 0))
        end
        Workspace(parameters, terms, n)
    end
    solvers = Solver{T}[]
    for workspace in workspaces
        push!(solvers, solver(program, workspace))
    end

    batch = Batch(source, features, capacity, sparse)
    height, slots = cld(terms, panel_height(T)) * panel_height(T), reversible ? capacity : 0
    return Layer{T}(
        program,
        outputs,
        blind_terms(program)::Int,
        B,
        panels,
        workspaces,
        solvers,
        batch,
        limits,
        zeros(T, height, capacity + !sparse * TILE),
        zeros(T, height, slots),
        zeros(T, n + length(workspaces[1].saved), capacity),
        Vector{Outcome{T}}(undef, capacity),
        fill(REVERSED, slots),
        [zeros(T, panel_height(T), slots) for _ in 1:(reversible * Threads.nthreads())],
        batch.rows,
        zeros(T, 0, 0),
        zeros(T, 0, 0),
        zeros(T, 0, 0),
    )
end

# Each chunk has its own copy of the gradients, which takes time to sum and memory to hold.
function chunk_count(rows::Int, parameters::Int)
    return clamp(min(rows ÷ (parameters > 50_000 ? 2 : 16), max(2^24 ÷ parameters, 2)), 1, 16)
end

chunks(layer::Layer) = length(layer.workspaces)
slots(layer::Layer, chunk::Int) = portion(length(layer.batch.rows), chunks(layer), chunk)

"The threads worth starting for a number of multiplications in each batch."
team_size(work::Int) = clamp(work ÷ 100_000, 1, 16)

row_work(B::Matrix{T}, n::Int) where {T} = length(B) + 50 * padded(T, size(B, 1)) * n
batch_work(layer::Layer) = row_work(layer.B, length(layer.workspaces[1].y)) * length(layer.outcomes)

"Gather the selected rows, and compute `Z = B X`."
function map_inputs!(layer::Layer, team::Team)
    parallel(gather_chunk!, team, layer, chunks(layer))
    return multiply_inputs!(layer, team)
end

function multiply_inputs!(layer::Layer, team::Team)
    return parallel(multiply_item!, team, layer, length(layer.panels) + layer.batch.sparse)
end

function gather_chunk!(layer::Layer, chunk::Int, ::Int)
    (; states, starts) = layer
    for slot in slots(layer, chunk)
        gather!(layer.batch, slot)
        for j in axes(starts, 1)
            states[j, slot] = starts[j, layer.rows[slot]]
        end
    end
    return nothing
end

function multiply_item!(layer::Layer, item::Int, ::Int)
    # The sort comes first, because it is the longest item.
    panel = item - layer.batch.sparse
    panel == 0 && return list_by_feature!(layer.batch)
    return multiply_panel!(layer.Z, layer.panels[panel], panel, layer.batch)
end

"Begin a row: load its `z`, and its first `known` variables. The rest of `y` is zero."
function load_row!(
    workspace::Workspace{T},
    layer::Layer{T},
    b::Matrix{T},
    slot::Int,
    known::Int,
) where {T}
    checkpoint()
    z, Z = workspace.z, layer.Z
    each_lane(i -> z[i] = Z[i, slot] + b[i], z)
    copyto!(z, 1, b, 1, layer.blind)
    copyto!(fill!(workspace.y, 0), 1, layer.states, (slot - 1) * size(layer.states, 1) + 1, known)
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
    total = sum_lanes(dz) do i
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

solve_chunk!(layer::Layer, chunk::Int, ::Int) = solve_rows!(layer.solvers[chunk], layer, chunk)

function solve_rows!(solver::Solver{T}, layer::Layer{T}, chunk::Int) where {T}
    workspace = layer.workspaces[chunk]
    b = workspace.parameters[:b].value
    for slot in slots(layer, chunk)
        load_row!(workspace, layer, b, slot, size(layer.starts, 1))
        layer.outcomes[slot] = minimise!(solver, workspace, layer.limits)
        store_state!(layer, workspace, slot)
    end
    return nothing
end

reverse_chunk!(layer::Layer, chunk::Int, ::Int) = reverse_rows!(layer.solvers[chunk], layer, chunk)

function reverse_rows!(solver::Solver{T}, layer::Layer{T}, chunk::Int) where {T}
    workspace = layer.workspaces[chunk]
    (; y, dy, dz, saved) = workspace
    b = workspace.parameters[:b]
    for slot in slots(layer, chunk)
        load_row!(workspace, layer, b.value, slot, length(y))
        copyto!(
            saved,
            1,
            layer.states,
            (slot - 1) * size(layer.states, 1) + length(y) + 1,
            length(saved),
        )
        copyto!(fill!(dy, 0), 1, layer.dY, (slot - 1) * layer.outputs + 1, layer.outputs)
        fill!(dz, 0)
        store_cotangent!(layer, dz, b.gradient, slot, adjoint!(solver, workspace, false))
    end
    return multiply_transposed!(layer.dX, layer.panels, layer.V, slots(layer, chunk))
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
