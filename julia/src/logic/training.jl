# A step scores at most about this many tuples over all predicates, and samples them beyond that.
const STEP_TUPLES = 2^21

"""
The facts of one predicate. A *query* is a tuple with one open position `i`, and `answers[i]` maps
it, with a zero there, to the objects that complete it to a fact.
"""
struct Relation
    tuples::Matrix{Int}
    answers::Vector{Dict{NTuple{3, Int}, Vector{Int}}}
end

blanked(tuple, open::Int) = ntuple(i -> i == open || i > length(tuple) ? 0 : tuple[i], 3)

function Relation(tuples::Matrix{Int})
    answers = [Dict{NTuple{3, Int}, Vector{Int}}() for _ in axes(tuples, 1)]
    for (t, tuple) in enumerate(eachcol(tuples)), open in eachindex(tuple)
        t % 1024 == 0 && checkpoint()
        push!(get!(Vector{Int}, answers[open], blanked(tuple, open)), tuple[open])
    end
    return Relation(tuples, answers)
end

"""
    score_queries!(dφ, φ, bias, relation, queries, open)

Score every object at position `open` of each column of `queries`, with the facts as the positive
labels. Add the gradient of the cross-entropy to `dφ`. Return the cross-entropy, its derivative in
`bias`, and the object with the highest score for each query.
"""
function score_queries!(dφ, φ, bias::Float64, relation::Relation, queries::Matrix{Int}, open::Int)
    function context(skipped)
        checkpoint()
        product = zeros(size(φ[open], 1), size(queries, 2))
        for (column, query) in zip(eachcol(product), eachcol(queries))
            multiply_features!(column, φ, query, open, skipped)
        end
        return product
    end
    known = context(open)
    S = φ[open]' * known
    best_objects, total = zeros(Int, size(S, 2)), 0.0
    for (q, scores) in enumerate(eachcol(S))
        checkpoint(length(S))
        best_objects[q] = argmax(scores)
        answers = get(Vector{Int}, relation.answers[open], blanked(view(queries, :, q), open))
        total -= sum(view(scores, answers)) + length(answers) * bias
        for o in eachindex(scores)
            score = scores[o] + bias
            small = exp(-abs(score))
            # The series spares a logarithm for the many tuples whose scores are far from zero.
            total += max(score, 0.0) + (small < 1.0e-4 ? small - small^2 / 2 : log1p(small))
            scores[o] = (score > 0 ? 1.0 : small) / (1 + small)
        end
        scores[answers] .-= 1
    end
    mul!(dφ[open], known, S', true, true)
    checkpoint()
    d_known = φ[open] * S
    for i in eachindex(φ)
        i == open && continue
        for (o, column) in zip(view(queries, i, :), eachcol(d_known .* context(i)))
            view(dφ[i], :, o) .+= column
        end
    end
    return total, sum(S), best_objects
end

"Queries, open at the first position, that cover every tuple of `arity` out of `n` objects."
function all_queries(n::Int, arity::Int)
    return [i == 1 ? 1 : (q ÷ n^(i - 2)) % n + 1 for i in 1:arity, q in 0:(n^(arity - 1) - 1)]
end

"""
The cross-entropy of one predicate and its derivative in `bias`, from at most `limit` queries.

If those cannot cover every tuple, half come from facts and half start at random. The random ones
move to the highest-scoring object at each position in turn. This mines hard negatives: the false
tuples that the model believes, which are far too rare to meet by chance.
"""
function cross_entropy!(dφ, φ, bias::Float64, relation::Relation, limit::Int, rng)
    arity, n = length(φ), size(φ[1], 2)
    if float(n)^(arity - 1) <= limit
        total, slope, _ = score_queries!(dφ, φ, bias, relation, all_queries(n, arity), 1)
        return total, slope
    end
    half = limit ÷ 2arity
    chosen = shuffle(rng, axes(relation.tuples, 2))[1:min(half, end)]
    queries = [rand(rng, 1:n, arity, half) relation.tuples[:, chosen]]
    total = slope = 0.0
    for open in shuffle(rng, 1:arity)
        value, derivative, best_objects = score_queries!(dφ, φ, bias, relation, queries, open)
        queries[open, 1:half] = best_objects[1:half]
        total += value
        slope += derivative
    end
    return total, slope
end

"""
The cross-entropy, plus the contrast at `weight`, plus `penalty (‖E‖² + ‖W‖² + ‖c‖²) / 2`, and its
gradient as a `Model`.
"""
function objective_gradient(model::Model, relations::Vector{Relation}, penalty, weight, rng)
    (; E, W, c, b) = model
    n, arities = object_count(model), [size(relation.tuples, 1) for relation in relations]
    limit = max(48, STEP_TUPLES ÷ (n * length(relations)))
    gradient = Model(penalty * E, penalty * W, penalty * c, zero(b))
    objective, contrasts = contrast(model, [relation.tuples for relation in relations], weight, rng)
    objective += penalty * (sum(abs2, E) + sum(abs2, W) + sum(abs2, c)) / 2
    for (p, relation) in enumerate(relations)
        φ = all_features(model, arities, p)
        dφ = zero.(φ)
        value, slope = cross_entropy!(dφ, φ, b[p], relation, limit, rng)
        objective += value
        gradient.b[p] = slope + add_gradient!(dφ, φ, contrasts[p])
        for (s, change) in zip(slots(arities, p), dφ)
            checkpoint()
            mul!(gradient.E, W[:, :, s]', change, true, true)
            checkpoint()
            gradient.W[:, :, s] += change * E'
            gradient.c[:, s] += sum(change; dims = 2)
        end
    end
    return objective, gradient
end

"""
    train!(parameters, means, squares, arities, facts, penalty, weight, rate, steps, seed)

Take `steps` steps of Adam, whose moments are `means` and `squares`, and return the objective before
each. Stop at the first objective that is not finite. `weight` multiplies the contrast.
"""
function train!(
    parameters::Vector,
    means::Vector,
    squares::Vector,
    arities::Vector{Int},
    facts::Matrix{Int},
    penalty::Float64,
    weight::Float64,
    rate::Float64,
    steps::Int,
    seed::Int,
)
    model, moments = Model(parameters), (Model(means), Model(squares))
    relations = Relation.(tuples_by_predicate(facts, arities))
    objectives = Float64[]
    for step in 1:steps
        rng = Xoshiro(seed + step)
        objective, gradient = objective_gradient(model, relations, penalty, weight, rng)
        push!(objectives, objective)
        isfinite(objective) || break
        decayed = rate * (1 + cospi((step - 1) / steps)) / 2
        foreach(arrays.((model, gradient, moments...))...) do θ, g, m, v
            checkpoint()
            adam!(θ, g, m, v, decayed, step)
        end
    end
    return objectives
end
