# Given the objects of a fact, its predicate should score above the others of its arity:
#
#     weight Σ (log Σᵣ exp(scoreᵣ(t)) - scoreₚ(t)),   over the facts p(t).
#
# This is relation prediction as an auxiliary loss (Chen, Minervini, Riedel and Stenetorp, 2021).

# A step compares at most about this many scores for each arity, and samples the facts beyond that.
const STEP_CONTRASTS = 2^19

"`slopes[t]` is the derivative of the contrast in one predicate's score of `tuples[:, t]`."
struct ScoreGradient
    tuples::Matrix{Int}
    slopes::Vector{Float64}
end

"Return the contrast, and a `ScoreGradient` for each predicate `p`, whose tuples are `facts[p]`."
function contrast(model::Model, facts::Vector{Matrix{Int}}, weight::Float64, rng)
    arities = size.(facts, 1)
    total = 0.0
    gradients = [ScoreGradient(zeros(Int, arity, 0), Float64[]) for arity in arities]
    for arity in unique(arities)
        rivals = findall(==(arity), arities)
        weight > 0 && length(rivals) > 1 || continue
        share = STEP_CONTRASTS / (length(rivals) * sum(p -> size(facts[p], 2), rivals))
        chosen = [facts[p][:, randsubseq(rng, axes(facts[p], 2), min(share, 1.0))] for p in rivals]
        tuples = reduce(hcat, chosen)
        S = zeros(length(rivals), size(tuples, 2))
        for (r, p) in enumerate(rivals)
            S[r, :] = tuple_scores(model, arities, p, tuples)
        end
        owners = [r for (r, own) in enumerate(chosen) for _ in axes(own, 2)]
        for (scores, r) in zip(eachcol(S), owners)
            scores .-= maximum(scores)
            total -= scores[r]
            normaliser = sum(map!(exp, scores, scores))
            total += log(normaliser)
            scores ./= normaliser
            scores[r] -= 1
        end
        for (r, p) in enumerate(rivals)
            gradients[p] = ScoreGradient(tuples, weight * S[r, :])
        end
    end
    return weight * total, gradients
end

"Pull `gradient` back to the features `φ`: add to `dφ`, and return the derivative in the bias."
function add_gradient!(dφ, φ, gradient::ScoreGradient)
    product = zeros(size(φ[1], 1))
    for (t, slope) in enumerate(gradient.slopes), i in eachindex(φ)
        t % 1024 == 0 && checkpoint()
        tuple, change = view(gradient.tuples, :, t), dφ[i]
        multiply_features!(product, φ, tuple, i)
        o = tuple[i]
        @inbounds @simd for k in eachindex(product)
            change[k, o] += slope * product[k]
        end
    end
    return sum(gradient.slopes)
end
