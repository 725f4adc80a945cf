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

"""
A label for each variable. Two have the same one if a chain of the rows of `G`, and of the entries
of `P`, links them.
"""
function connected_components(G::SparseRows{Float64}, P::Matrix{Float64} = zeros(0, 0))
    parents = collect(1:size(G, 1))
    for i in 1:size(G, 2)
        previous = 0
        for k in entries(G, i)
            G.values[k] == 0 && continue
            previous > 0 && link!(parents, G.indices[k] + 1, previous)
            previous = G.indices[k] + 1
        end
    end
    for j in axes(P, 2), i in 1:(j - 1)
        P[i, j] == 0 || link!(parents, i, j)
    end
    return map(j -> find_root!(parents, j), eachindex(parents))
end

"The label of the variables in row `i` of `G`, or 0 if it has none."
function component_of(G::SparseRows{Float64}, i::Int, labels::Vector{Int})
    for k in entries(G, i)
        G.values[k] == 0 || return labels[G.indices[k] + 1]
    end
    return 0
end
