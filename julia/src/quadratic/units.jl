# The solver's tolerances compare a number with the length of its vector, which needs variables of
# similar size. So it works on `y / units`. Units are powers of two, and round nothing.

"Variables whose sizes are within this many powers of two of each other keep the caller's units."
const KEPT_SPREAD = 12

"A limit from this size on that allows zero stands for infinity, and says nothing of sizes."
const VAST = 1.0e19

const MOST_SWEEPS = 12

"""
An estimate of each variable's size that changes with the caller's units exactly as the variable does.
It equilibrates the matrix

    ⎡ √diag(P)'    0    ⎤
    ⎢    q'        0    ⎥
    ⎣    A       limits ⎦

That is, it finds a size for each row and each column under which the large entries are all about one.
The first sizes spread from row to column along the entries, and do not depend on any units. Sweeps
then refine them, as in Curtis and Reid's least squares (1972) on the logarithms. But an entry counts
less the further it is below its row's size, since it may be only rounding.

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
Fill the matrix from each variable's `curvature(j)`, the `costs` and the transposed `A`, whose entries
are among those of `pattern`. `limit(i)` is the entry of row `i` in the last column.
"""
function load_entries!(
    fit::Equilibration,
    curvature::C,
    costs::Vector{Float64},
    A::Matrix{Float64},
    pattern::SparseRows{Float64},
    limit::F,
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
            add_entry!(fit, j, A[j, i])
        end
        add_entry!(fit, length(fit.sizes), limit(i))
    end
    begin_row!()
    fill!(resize!(fit.row_sizes, length(fit.starts) - 1), NaN)
    fill!(fit.sizes, NaN)
    return fit
end

"Give a size to every row and column that entries link with those that have one."
function spread_sizes!(fit::Equilibration)
    while reach_variables!(fit) || reach_limits!(fit)
        checkpoint(length(fit.entries))
    end
    return fit
end

"Size the rows of the columns that have sizes, and then their variables. Returns whether any was new."
function reach_variables!(fit::Equilibration)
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
    reached = false
    for j in 1:(length(sizes) - 1)
        isnan(sizes[j]) && weights[j] > 0 || continue
        sizes[j] = corrections[j] / weights[j]
        reached = true
    end
    return reached
end

"""
Size the column of limits by its largest entry in the rows that have sizes, since most limits may be
only rounding. Returns whether that is new.
"""
function reach_limits!(fit::Equilibration)
    (; columns, entries, row_sizes, sizes) = fit
    isnan(sizes[end]) || return false
    size = Inf
    for i in eachindex(row_sizes), k in row_entries(fit, i)
        columns[k] == length(sizes) && !isnan(row_sizes[i]) || continue
        size = min(size, row_sizes[i] - entries[k])
    end
    size < Inf && (sizes[end] = size)
    return size < Inf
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
objective have the given `objective_size`. A part with neither costs nor limits keeps its units.
"""
function equilibrate!(fit::Equilibration, objective_size::Float64)
    (; row_sizes, sizes) = fit
    for (row, size) in ((CURVATURE_ROW, objective_size / 2), (COST_ROW, objective_size))
        isnan(row_sizes[row]) && (row_sizes[row] = size)
        spread_sizes!(fit)
    end
    # Without limits a variable's size is its cost over its curvature.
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

"""
A quick test that the caller's units will do. The variables that are `curved` are of similar size by
their curvature. Each of the others must match them in the row of `A` where it weighs most. `weights`
is scratch.
"""
function is_balanced(curved::F, A::Matrix{Float64}, weights::Vector{Float64}) where {F}
    all(curved, eachindex(weights)) && return true
    map!(j -> curved(j) ? -1.0 : 0.0, weights, eachindex(weights))
    for i in axes(A, 2)
        largest = 0.0
        @inbounds @fastmath for j in eachindex(weights)
            largest = max(largest, ifelse(weights[j] < 0, abs(A[j, i]), 0.0))
        end
        largest > 0 || continue
        @inbounds @simd for j in eachindex(weights)
            weight = abs(A[j, i]) / largest
            weights[j] = ifelse((weights[j] >= 0) & (weight > weights[j]), weight, weights[j])
        end
    end
    return all(weight -> weight < 0 || abs(log2(weight)) <= KEPT_SPREAD / 2, weights)
end

"""
Choose `units` from `P` and the transposed `A` alone, so that rows which share those share their
factors too.
"""
function choose_units!(
    units::Vector{Float64},
    fit::Equilibration,
    P::Matrix{Float64},
    A::Matrix{Float64},
    pattern::SparseRows{Float64},
)
    curvature(j::Int) = abs(P[j, j])
    most = maximum(curvature, eachindex(units))
    is_balanced(j -> curvature(j) > most / 4.0^KEPT_SPREAD, A, units) && return fill!(units, 1)
    load_entries!(fit, curvature, Float64[], A, pattern, Returns(0.0))
    store_sizes!(units, equilibrate!(fit, most > 0 ? log2(most) : 0.0))
    return maximum(units) <= 2.0^KEPT_SPREAD * minimum(units) ? fill!(units, 1) : units
end

"The nearer limit of a row that is informative: not zero, all error, or a stand-in for infinity."
function informative_limit(lower::Float64, upper::Float64, errors::RelativeErrors)
    function size(limit::Float64, outward::Float64, relative::Float64)
        is_informative = abs(limit) > limit_error(limit, relative) && outward * limit < VAST
        return is_informative ? abs(limit) : Inf
    end
    nearer = min(size(lower, -1.0, errors.lower), size(upper, 1.0, errors.upper))
    return nearer < Inf ? nearer : 0.0
end

"Estimate each variable's own size from all the arrays of its `program`."
function estimate_sizes!(
    sizes::Vector{Float64},
    fit::Equilibration,
    program::StatedProgram,
    pattern::SparseRows{Float64},
    smoothing::Float64,
)
    (; P, q, A, lower, upper, errors) = program
    # A negative curvature is rounding or a fault, and only the other arrays can tell which.
    curvature(j::Int) = max(P[j, j], 0)
    load_entries!(fit, curvature, q, A, pattern, i -> informative_limit(lower[i], upper[i], errors))
    return store_sizes!(sizes, equilibrate!(fit, smoothing > 0 ? log2(smoothing) : 0.0))
end
