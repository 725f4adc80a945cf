# A query is the linear program
#
#     minimise  Σₐ ⟨Lₐ, Tₐ⟩   over distributions Tₐ on the tuples of each atom a,
#
# where atoms agree on the distribution of the variables that they share. Minimising over one
# variable leaves a program of the same form, with a table of costs in place of that variable's
# atoms. The caller chooses the order, and `least_costs` takes one such step.

"""
The scores of predicate `p` with one axis for each of the `domains`, of length one where the atom
lacks that variable. Argument `i` is variable `variables[i]`, or `objects[i]` where that is zero.
"""
function atom_scores(model::Model, arities, p::Int, variables, objects, domains)
    slot = slots(arities, p)
    function joint_features(variable)
        product = ones(size(model.c, 1), variable == 0 ? 1 : length(domains[variable]))
        for i in findall(==(variable), variables)
            product .*= features(model, slot[i], variable == 0 ? objects[i:i] : domains[variable])
        end
        return product
    end
    present = sort!(unique(filter(>(0), variables)))
    rest = joint_features(0)
    for variable in reverse(present[2:end])
        pairs = joint_features(variable) .* reshape(rest, size(rest, 1), 1, :)
        rest = reshape(pairs, size(rest, 1), :)
    end
    leading = isempty(present) ? ones(size(rest, 1), 1) : joint_features(present[1])
    scores = leading' * rest
    return vec(scores .+= model.b[p]), axis_lengths(present, domains)
end

axis_lengths(present, domains) = [v in present ? length(d) : 1 for (v, d) in enumerate(domains)]

"""
Add `values`, whose axes have the given `lengths`, to `total` as broadcasting would. Both are flat,
so that one compiled method serves any number of variables.
"""
function add_along!(total::Vector{Float64}, sizes, values::Vector{Float64}, lengths)
    strides = [n > 1 ? prod(view(lengths, 1:(axis - 1))) : 0 for (axis, n) in enumerate(lengths)]
    for (column, target) in enumerate(eachcol(reshape(total, sizes[1], :)))
        offset, rest = 0, column - 1
        for axis in 2:length(sizes)
            rest, index = divrem(rest, sizes[axis])
            offset += index * strides[axis]
        end
        target .+= view(values, (offset + 1):(offset + lengths[1]))
    end
    return total
end

"""
    least_costs(parameters, arities, atoms, tables, domains, eliminate)

Sum the losses of `atoms` and the costs in `tables` over the grid of `domains`, one list of objects
for each variable. With `eliminate`, minimise over the first variable. The result is flat, with the
first variable that remains running fastest.

An atom is `[predicate, variables, objects]`, as in `atom_scores`. A table is `[variables, costs]`,
with flat costs over the domains of those variables. Variables are counted from one.
"""
function least_costs(
    parameters::Vector,
    arities::Vector{Int},
    atoms::Vector,
    tables::Vector,
    domains::Vector,
    eliminate::Bool,
)
    model = Model(parameters)
    grid = Vector{Int}[domain::Vector{Int} .+ 1 for domain in domains]
    sizes = length.(grid)
    total = zeros(prod(sizes))
    for (p, variables, objects) in atoms
        free = variables::Vector{Int}
        constants = objects::Vector{Int} .+ 1
        scores, lengths = atom_scores(model, arities, p::Int + 1, free, constants, grid)
        if eliminate && length(atoms) == 1 && isempty(tables)
            # The loss falls as the score rises, so it is computed for the best score only.
            return loss.(vec(maximum(reshape(scores, sizes[1], :); dims = 1)))
        end
        add_along!(total, sizes, map!(loss, scores, scores), lengths)
    end
    for (variables, costs) in tables
        checkpoint()
        add_along!(total, sizes, costs::Vector{Float64}, axis_lengths(variables::Vector{Int}, grid))
    end
    return eliminate ? vec(minimum(reshape(total, sizes[1], :); dims = 1)) : total
end
