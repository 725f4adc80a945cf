# How many tuples a step scores, over all predicates, before it turns to sampling.
const STEP_TUPLES = 2^21

"The facts of one predicate. `answers[i]` maps a tuple, blanked at `i`, to the objects that fit."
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
    ask!(dφ, φ, bias, relation, questions, open)

Put every object at position `open` of each column of `questions`, and judge the tuples against the
facts. Adds the gradient of their cross-entropy to `dφ`, and returns the cross-entropy, its
derivative in `bias`, and the object with the highest score for each question.
"""
function ask!(dφ, φ, bias::Float64, relation::Relation, questions::Matrix{Int}, open::Int)
    function context(skipped)
        checkpoint()
        product = zeros(size(φ[open], 1), size(questions, 2))
        for (column, question) in zip(eachcol(product), eachcol(questions))
            multiply_features!(column, φ, question, open, skipped)
        end
        return product
    end
    known = context(open)
    S = φ[open]' * known
    favourites, total = zeros(Int, size(S, 2)), 0.0
    for (q, scores) in enumerate(eachcol(S))
        checkpoint(length(S))
        favourites[q] = argmax(scores)
        answers = get(Vector{Int}, relation.answers[open], blanked(view(questions, :, q), open))
        total -= sum(view(scores, answers)) + length(answers) * bias
        for o in eachindex(scores)
            score = scores[o] + bias
            small = exp(-abs(score))
            # The series spares a logarithm for the many tuples that are far from doubt.
            total += max(score, 0.0) + (small < 1.0e-4 ? small - small^2 / 2 : log1p(small))
            scores[o] = (score > 0 ? 1.0 : small) / (1 + small)
        end
        scores[answers] .-= 1
    end
    mul!(dφ[open], known, S', true, true)
    checkpoint()
    pulled = φ[open] * S
    for i in eachindex(φ)
        i == open && continue
        for (o, column) in zip(view(questions, i, :), eachcol(pulled .* context(i)))
            view(dφ[i], :, o) .+= column
        end
    end
    return total, sum(S), favourites
end

"Questions, open at the first position, that cover every tuple of `arity` out of `n` objects."
function all_questions(n::Int, arity::Int)
    return [i == 1 ? 1 : (q ÷ n^(i - 2)) % n + 1 for i in 1:arity, q in 0:(n^(arity - 1) - 1)]
end

"""
The cross-entropy of one predicate and its derivative in `bias`, from at most `limit` questions.

If those cannot cover every tuple, half come from facts and half start at random. The random ones
climb to the model's favourite object at each position in turn, and so find the false tuples that it
believes, which are far too rare to meet by chance.
"""
function cross_entropy!(dφ, φ, bias::Float64, relation::Relation, limit::Int, rng)
    arity, n = length(φ), size(φ[1], 2)
    if float(n)^(arity - 1) <= limit
        total, slope, _ = ask!(dφ, φ, bias, relation, all_questions(n, arity), 1)
        return total, slope
    end
    half = limit ÷ 2arity
    chosen = shuffle(rng, axes(relation.tuples, 2))[1:min(half, end)]
    questions = [rand(rng, 1:n, arity, half) relation.tuples[:, chosen]]
    total = slope = 0.0
    for open in shuffle(rng, 1:arity)
        value, derivative, favourites = ask!(dφ, φ, bias, relation, questions, open)
        questions[open, 1:half] = favourites[1:half]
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
    objective, pulls = contrast(model, [relation.tuples for relation in relations], weight, rng)
    objective += penalty * (sum(abs2, E) + sum(abs2, W) + sum(abs2, c)) / 2
    for (p, relation) in enumerate(relations)
        φ = all_features(model, arities, p)
        dφ = zero.(φ)
        value, slope = cross_entropy!(dφ, φ, b[p], relation, limit, rng)
        objective += value
        gradient.b[p] = slope + pull!(dφ, φ, pulls[p])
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
each. They end early at one that is not finite. `weight` is that of the contrast.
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
