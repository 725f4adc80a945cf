# The connected components of a program's variables, by union-find.

"The label of the component of variable `j`, in a forest of `parents`."
function find_root!(parents::Vector{Int}, j::Int)
    while parents[j] != j
        parents[j] = parents[parents[j]]
        j = parents[j]
    end
    return j
end

function link!(parents::Vector{Int}, j::Int, k::Int)
    return parents[find_root!(parents, j)] = find_root!(parents, k)
end

"Link all variables that have an entry in the given `rows` of `G`."
function link_rows!(parents::Vector{Int}, G::SparseRows{Float64}, rows::UnitRange{Int})
    previous = 0
    for i in rows, k in entries(G, i)
        G.values[k] == 0 && continue
        previous > 0 && link!(parents, G.indices[k] + 1, previous)
        previous = G.indices[k] + 1
    end
    return parents
end

component_labels(parents::Vector{Int}) = map(j -> find_root!(parents, j), eachindex(parents))

"""
A label for each variable. Two have the same one if a chain of the rows of `G`, and of the entries
of `P`, links them.
"""
function connected_components(G::SparseRows{Float64}, P::Matrix{Float64} = zeros(0, 0))
    parents = collect(1:size(G, 1))
    foreach(i -> link_rows!(parents, G, i:i), 1:size(G, 2))
    for j in axes(P, 2), i in 1:(j - 1)
        P[i, j] == 0 || link!(parents, i, j)
    end
    return component_labels(parents)
end

"The same for a `ConicProgram`, in which each cone links its variables too."
function connected_components(program::ConicProgram)
    G, P = program.G.G, program.P.G
    parents = collect(1:size(G, 1))
    foreach(i -> link_rows!(parents, G, i:i), eachindex(linear_cones(program)))
    foreach(j -> link_rows!(parents, P, j:j), eachindex(parents))
    each_block(block -> each_cone(range -> link_rows!(parents, G, range), block), program)
    return component_labels(parents)
end

"The label of the variables in row `i` of `G`, or 0 if it has none."
function component_of(G::SparseRows{Float64}, i::Int, labels::Vector{Int})
    for k in entries(G, i)
        G.values[k] == 0 || return labels[G.indices[k] + 1]
    end
    return 0
end
