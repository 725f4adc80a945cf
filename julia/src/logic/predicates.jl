"""
Embeddings `E` (one object in each column) and the parameters of every predicate. Each argument of
each predicate has a slot `s`, with an affine map `φₛ(o) = Wₛ E[:, o] + cₛ`. Predicate `p` scores a
tuple as

    score(o₁, …, oₜ) = bₚ + Σₖ Πᵢ φᵢ(oᵢ)ₖ.

Its truth is `sigmoid(score)`, and its loss `-log(truth)`.
"""
struct Model
    E::Matrix{Float64}
    W::Array{Float64, 3}
    c::Matrix{Float64}
    b::Vector{Float64}
end

function Model(arrays::Vector)
    E, W, c, b = arrays
    return Model(E::Matrix{Float64}, W::Array{Float64, 3}, c::Matrix{Float64}, b::Vector{Float64})
end

arrays(model::Model) = (model.E, model.W, model.c, model.b)
object_count(model::Model) = size(model.E, 2)

"The slots of predicate `p`. Slots are numbered through the predicates, in order."
slots(arities::Vector{Int}, p::Int) = sum(view(arities, 1:(p - 1))) .+ (1:arities[p])

"`φₛ` of each of the `objects`, in columns."
function features(model::Model, s::Int, objects)
    checkpoint()
    φ = model.W[:, :, s] * model.E[:, objects]
    return φ .+= view(model.c, :, s)
end

"`φ` of every object, for each argument of predicate `p`."
function all_features(model::Model, arities::Vector{Int}, p::Int)
    return [features(model, s, :) for s in slots(arities, p)]
end

"`product = Πᵢ φᵢ(oᵢ)` for the objects of `tuple`, leaving out the `skipped` arguments."
@inline function multiply_features!(product, φ, tuple, skipped...)
    fill!(product, 1.0)
    for i in eachindex(φ)
        i in skipped && continue
        factor, o = φ[i], tuple[i]
        @inbounds @simd for k in eachindex(product)
            product[k] *= factor[k, o]
        end
    end
    return product
end

"The score of predicate `p` for each column of `tuples`."
function tuple_scores(model::Model, arities::Vector{Int}, p::Int, tuples::Matrix{Int})
    φ, product = all_features(model, arities, p), zeros(size(model.c, 1))
    return map(axes(tuples, 2)) do t
        t % 1024 == 0 && checkpoint()
        model.b[p] + sum(multiply_features!(product, φ, view(tuples, :, t)))
    end
end

"`-log(sigmoid(score))`"
loss(score::Float64) = max(-score, 0.0) + log1p(exp(-abs(score)))

"The tuples of each predicate, from columns `[predicate; objects…]` that are padded to one length."
function tuples_by_predicate(facts::Matrix{Int}, arities::Vector{Int})
    columns = [Int[] for _ in arities]
    for (i, p) in enumerate(view(facts, 1, :))
        i % 1024 == 0 && checkpoint()
        push!(columns[p + 1], i)
    end
    return [facts[2:(arity + 1), columns[p]] .+ 1 for (p, arity) in enumerate(arities)]
end

"""
    truths(parameters, arities, facts)

The truth of each fact, grouped by predicate. `parameters` holds the arrays of a `Model`.
"""
function truths(parameters::Vector, arities::Vector{Int}, facts::Matrix{Int})
    model, result = Model(parameters), Float64[]
    for (p, tuples) in enumerate(tuples_by_predicate(facts, arities))
        append!(result, exp.(.-loss.(tuple_scores(model, arities, p, tuples))))
    end
    return result
end
