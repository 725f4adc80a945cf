"""
The `ConicFactor` of small or dense programs. It eliminates the multipliers first, which leaves the
normal equations with the matrix `H = P + δI + E' diag(1 / (r + δ)) E`.

A reduction to cones brings many `separate` variables, no two of which share a row, such as one for
each cone's value. Their block of `H` is the diagonal `pivots`, so they are eliminated next. `L` is
the Cholesky factor for the `core` variables that are left. Its matrix is `P + δI + K' W K`, where
`K` has the core's part of each row of `E`, and then of each separate variable's row of `H`.
Without separate variables, `K` is `E` itself.
"""
Base.@kwdef struct NormalFactor <: ConicFactor
    core::Vector{Int}
    separate::Vector{Int}
    places::Vector{Int} # of each variable among the core's, or 0
    K::HybridRows
    sources::Vector{Int} # the position in `E` of each entry of its rows in `K`
    links::Vector{@NamedTuple{row::Int, variable::Int, position::Int}} # the separate entries of `E`
    weights::Vector{Float64} = zeros(size(K.G, 2)) # the diagonal of `W`
    values::Vector{Float64} = zero(weights)
    pivots::Vector{Float64} = zeros(length(separate))
    forces::Vector{Float64} = zero(pivots)
    L::Matrix{Float64} = zeros(padded(Float64, length(core)), length(core))
    x::Vector{Float64} = zeros(size(L, 1))
end

Base.length(factor::NormalFactor) = length(factor.L)

"""
Choose separate variables greedily, those in the fewest rows first, and return each with its rows.
Too few would not pay for copying `E`.
"""
function separate_variables(P::SparseRows, E::SparseRows)
    rows = [Int[] for _ in 1:size(E, 1)]
    for i in 1:size(E, 2), j in row_indices(E, i)
        push!(rows[j + 1], i)
    end
    is_taken = zeros(Bool, size(E, 2))
    chosen = Pair{Int, Vector{Int}}[]
    for j in sortperm(map(length, rows))
        is_coupled = j <= size(P, 2) && length(entries(P, j)) > 1
        (is_coupled || any(i -> is_taken[i], rows[j])) && continue
        foreach(i -> is_taken[i] = true, rows[j])
        push!(chosen, j => rows[j])
    end
    return 8 * length(chosen) >= length(rows) ? chosen : empty!(chosen)
end

function NormalFactor(P::SparseRows, rows::HybridRows)
    E = rows.G
    n, m = size(E, 1), size(E, 2)
    chosen = separate_variables(P, E)
    separate = Int[j for (j, _) in chosen]
    places = ones(Int, n)
    places[separate] .= 0
    core = findall(>(0), places)
    places[core] = eachindex(core)
    links = fieldtype(NormalFactor, :links)()
    isempty(chosen) &&
        return NormalFactor(; core, separate, places, K = rows, sources = Int[], links)
    in_core(i::Int) = Int[places[j + 1] - 1 for j in row_indices(E, i) if places[j + 1] > 0]
    joined(rows::Vector{Int}) = unique!(sort!(Int[j for i in rows for j in in_core(i)]))
    K = sparse_pattern(
        i -> i <= m ? in_core(i) : joined(chosen[i - m].second),
        m + length(chosen),
        length(core),
    )
    sources = findall(j -> places[j + 1] > 0, E.indices)
    for (variable, (j, rows)) in enumerate(chosen), row in rows
        push!(links, (; row, variable, position = position_of(E, row, j)))
    end
    return NormalFactor(; core, separate, places, K = HybridRows(K), sources, links)
end

"Copy the core's part of `E` to `K`. Most rows have not changed, and need no refreshing."
function copy_core!(factor::NormalFactor, E::HybridRows)
    (; K, sources) = factor
    from, to = E.G.values, K.G.values
    @raw from to sources for i in axes(E.G, 2)
        is_same = true
        for k in @inbounds entries(K.G, i)
            is_same &= to[k] === from[sources[k]]
            to[k] = from[sources[k]]
        end
        is_same || refresh_row!(K, i)
    end
    return nothing
end

function factorise!(
    factor::NormalFactor,
    program::ConicProgram,
    E::HybridRows,
    r::Vector,
    δ::Float64,
)
    (; separate, places, K, links, weights, pivots, L, x) = factor
    P, m = program.P.G, length(r)
    fill!(L, 0)
    fill!(pivots, δ)
    foreach(j -> @inbounds(L[j, j] = δ), axes(L, 2))
    if program.largest_curvature > 0
        @inbounds for j in 1:size(P, 2), k in (places[j] > 0 ? entries(P, j) : (1:0))
            L[places[P.indices[k] + 1], places[j]] += program.curvature * P.values[k]
        end
        for (variable, j) in enumerate(separate)
            pivots[variable] += j <= size(P, 2) ?
                program.curvature * P.values[P.offsets[j + 1]] :
                0.0
        end
    end
    view(weights, 1:m) .= inv.(r .+ δ)
    K === E || copy_core!(factor, E)
    fill!(x, 0)
    # The links come variable by variable, and `x` sums each one's row of `H`.
    @inbounds for (k, (; row, variable, position)) in enumerate(links)
        entry = E.G.values[position]
        pivots[variable] += weights[row] * entry^2
        add_row!(x, K, row, weights[row] * entry)
        k < length(links) && links[k + 1].variable == variable && continue
        for own in entries(K.G, m + variable)
            j = K.G.indices[own] + 1
            K.G.values[own], x[j] = x[j], 0.0
        end
        refresh_row!(K, m + variable)
    end
    view(weights, (m + 1):length(weights)) .= -1 ./ pivots
    return factor_cholesky!(add_gram!(L, K, weights)) && all(>(0), pivots)
end

function solve_factored!(
    f::Vector{Float64},
    g::Vector{Float64},
    factor::NormalFactor,
    E::HybridRows,
)
    (; core, separate, K, links, weights, values, forces, L, x) = factor
    m = length(g)
    entries_of_E = E.G.values
    @inbounds begin
        map!(j -> @inbounds(f[j]), x, core)
        map!(j -> @inbounds(f[j]), forces, separate)
        @simd for i in 1:m
            values[i] = weights[i] * g[i]
        end
        for (; row, variable, position) in links
            forces[variable] += entries_of_E[position] * values[row]
        end
        for variable in eachindex(forces)
            values[m + variable] = weights[m + variable] * forces[variable]
        end
        multiply_rows!(values, K, solve_cholesky!(add_rows!(x, K, values), L))
        for (variable, j) in enumerate(separate)
            f[j] = forces[variable] = weights[m + variable] *
                (values[m + variable] - forces[variable])
        end
        for (; row, variable, position) in links
            values[row] += entries_of_E[position] * forces[variable]
        end
        for (place, j) in enumerate(core)
            f[j] = x[place]
        end
        @simd for i in 1:m
            g[i] = weights[i] * (values[i] - g[i])
        end
    end
    return nothing
end
