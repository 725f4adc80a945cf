# Projected Adam: after each step, a parameter that has left its sign is set to zero.

"""
The signs that a layer's parameters keep in training, which make its outputs monotone.

Each entry of an array in `parameters` is 1 or -1 for that sign, or 0 to stay zero. `B[i, k]` has
the sign `terms[i] * inputs[k]`, and is free if `inputs[k]` is zero.
"""
struct SignRule{T}
    parameters::Params{T}
    terms::Vector{T}
    inputs::Vector{T}
end

"The rule that leaves every parameter free."
SignRule{T}() where {T} = SignRule{T}(Params{T}(), T[], T[])

"Whether the column `k` of `B` has signs."
has_signs(rule::SignRule, k::Int) = !isempty(rule.inputs) && rule.inputs[k] != 0

"Whether each array of the rule has the size of what it applies to."
function fits(rule::SignRule{T}, params::Params{T}) where {T}
    all(((name, signs),) -> extent(signs) == extent(params[name]), rule.parameters) || return false
    return isempty(rule.inputs) || (length(rule.terms), length(rule.inputs)) == extent(params[:B])
end

"The rule with zeros after its `terms`, up to a whole number of panels."
function pad_to_panels(rule::SignRule{T}) where {T}
    terms = zeros(T, cld(length(rule.terms), panel_height(T)) * panel_height(T))
    return SignRule{T}(rule.parameters, copyto!(terms, rule.terms), rule.inputs)
end

"The number nearest to `θ` that is zero or has this `sign`."
@inline with_sign(θ, sign) = sign * max(sign * θ, 0)

"Give a padded parameter its `signs`, unless there are none."
function keep_signs!(θ::Matrix{T}, signs::Matrix{T}) where {T}
    for i in lanes(signs)
        θ[i] = with_sign(θ[i], signs[i])
    end
    return nothing
end

"Give the entries `[i, k]` of `B`, or of a panel of it, the signs of the `terms` that they hold."
@inline function keep_signs!(B, i, k::Int, rule::SignRule, terms = i)
    if has_signs(rule, k)
        B[i, k] = with_sign(B[i, k], rule.terms[terms] * rule.inputs[k])
    end
    return nothing
end
