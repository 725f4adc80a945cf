const MOST_SWEEPS = 12

"""
An estimate of each variable's size that changes with the caller's units exactly as the variable
does. It equilibrates the matrix

    ⎡ √diag(P)'    0    ⎤
    ⎢    q'        0    ⎥
    ⎣    A       bounds ⎦

That is, it finds a size for each row and each column under which the large entries are all about
one. The first sizes spread from row to column along the entries, and do not depend on any units.
Sweeps then refine them, as in Curtis and Reid's least squares (1972) on the logarithms. But an
entry counts less the further it is below its row's size, since it may be only rounding.

All numbers are base-2 logarithms, and an unknown size is NaN. The entries are stored row by row.
"""
struct Equilibration
    starts::Vector{Int}
    columns::Vector{Int}
    entries::Vector{Float64}
    row_sizes::Vector{Float64}
    sizes::Vector{Float64}
    corrections::Vector{Float64}
    weights::Vector{Float64}
end

Equilibration(n::Int) = Equilibration([], [], [], [], (zeros(n + 1) for _ in 1:3)...)

const CURVATURE_ROW = 1
const COST_ROW = 2

row_entries(fit::Equilibration, i::Int) = @inbounds fit.starts[i]:(fit.starts[i + 1] - 1)

function add_entry!(fit::Equilibration, column::Int, value::Float64)
    value == 0 && return nothing
    push!(fit.columns, column)
    push!(fit.entries, log2(abs(value)))
    return nothing
end

"""
Fill the matrix from each variable's `curvature(j)`, the `costs` and `A`. That is the `pattern`
itself, or dense and transposed. `bound(i)` is the entry of row `i` in the last column.
"""
function load_entries!(
    fit::Equilibration,
    curvature::C,
    costs::Vector{Float64},
    A::Union{Matrix{Float64}, SparseRows{Float64}},
    pattern::SparseRows{Float64},
    bound::F,
) where {C, F}
    foreach(empty!, (fit.starts, fit.columns, fit.entries))
    begin_row!() = push!(fit.starts, length(fit.entries) + 1)
    begin_row!()
    foreach(j -> add_entry!(fit, j, sqrt(curvature(j))), axes(A, 1))
    begin_row!()
    foreach(j -> add_entry!(fit, j, costs[j]), eachindex(costs))
    for i in axes(A, 2)
        checkpoint(length(pattern.indices))
        begin_row!()
        for k in entries(pattern, i)
            j = pattern.indices[k] + 1
            add_entry!(fit, j, A isa Matrix ? A[j, i] : A.values[k])
        end
        add_entry!(fit, length(fit.sizes), bound(i))
    end
    begin_row!()
    fill!(resize!(fit.row_sizes, length(fit.starts) - 1), NaN)
    fill!(fit.sizes, NaN)
    return fit
end

"Give a size to every row and column that entries link with those that have one."
function spread_sizes!(fit::Equilibration)
    while size_variables!(fit) || size_bounds!(fit)
        checkpoint(length(fit.entries))
    end
    return fit
end

"Size the rows of the columns that have sizes, and then their variables. Returns whether any was new."
function size_variables!(fit::Equilibration)
    (; columns, entries, row_sizes, sizes, corrections, weights) = fit
    fill!(corrections, 0)
    fill!(weights, 0)
    for i in eachindex(row_sizes)
        if isnan(row_sizes[i])
            total, count = 0.0, 0
            for k in row_entries(fit, i)
                isnan(sizes[columns[k]]) && continue
                total += entries[k] + sizes[columns[k]]
                count += 1
            end
            count == 0 && continue
            row_sizes[i] = total / count
        end
        for k in row_entries(fit, i)
            corrections[columns[k]] += row_sizes[i] - entries[k]
            weights[columns[k]] += 1
        end
    end
    any_new = false
    for j in 1:(length(sizes) - 1)
        isnan(sizes[j]) && weights[j] > 0 || continue
        sizes[j] = corrections[j] / weights[j]
        any_new = true
    end
    return any_new
end

"""
Size the column of bounds by its largest entry in the rows that have sizes, since most bounds may be
only rounding. Returns whether that is new.
"""
function size_bounds!(fit::Equilibration)
    (; columns, entries, row_sizes, sizes) = fit
    isnan(sizes[end]) || return false
    size = Inf
    for i in eachindex(row_sizes), k in row_entries(fit, i)
        columns[k] == length(sizes) && !isnan(row_sizes[i]) || continue
        size = min(size, row_sizes[i] - entries[k])
    end
    size < Inf || return false
    sizes[end] = size
    return true
end

"The weight of an entry that lies `excess` above its row's size."
entry_weight(excess::Float64) = inv(1 + (min(excess, 0) / 4)^2)

"Fit the size of each row, and then that of each column. Returns the largest change of a column's."
function sweep!(fit::Equilibration)
    (; columns, entries, row_sizes, sizes, corrections, weights) = fit
    checkpoint(length(entries))
    fill!(corrections, 0)
    fill!(weights, 0)
    @inbounds for i in eachindex(row_sizes)
        own = row_entries(fit, i)
        length(own) > 1 || continue
        correction = total_weight = 0.0
        for k in own
            excess = entries[k] + sizes[columns[k]] - row_sizes[i]
            correction += entry_weight(excess) * excess
            total_weight += entry_weight(excess)
        end
        row_sizes[i] += correction / total_weight
        for k in own
            excess = entries[k] + sizes[columns[k]] - row_sizes[i]
            corrections[columns[k]] += entry_weight(excess) * excess
            weights[columns[k]] += entry_weight(excess)
        end
    end
    corrections ./= max.(weights, floatmin())
    sizes .-= corrections
    return maximum(abs, corrections)
end

"""
Find all sizes. Parts of the matrix that no entry links are made to agree that the terms of the
objective have the given `objective_size`. A part with neither costs nor bounds keeps its units.
"""
function equilibrate!(fit::Equilibration, objective_size::Float64)
    (; row_sizes, sizes) = fit
    for (row, size) in ((CURVATURE_ROW, objective_size / 2), (COST_ROW, objective_size))
        row_sizes[row] = isnan(row_sizes[row]) ? size : row_sizes[row]
        spread_sizes!(fit)
    end
    # Without bounds a variable's size is its cost over its curvature.
    has_both = !isempty(row_entries(fit, CURVATURE_ROW)) && !isempty(row_entries(fit, COST_ROW))
    if isnan(sizes[end])
        sizes[end] = has_both ? 2 * row_sizes[CURVATURE_ROW] - row_sizes[COST_ROW] : 0.0
        spread_sizes!(fit)
    end
    while (j = findfirst(isnan, sizes)) !== nothing
        sizes[j] = sizes[end]
        j in fit.columns && spread_sizes!(fit)
    end
    for _ in 1:MOST_SWEEPS
        sweep!(fit) > 0.5 || break
    end
    return fit
end

"Write each variable's size, as a power of two whose square neither overflows nor vanishes."
function store_sizes!(units::Vector{Float64}, fit::Equilibration)
    for j in eachindex(units)
        units[j] = exp2(round(clamp(fit.sizes[j] - fit.sizes[end], -300, 300)))
    end
    return units
end
