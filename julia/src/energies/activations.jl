# The scalar functions `g` of a term sum. `activate` returns `g(h)`, `g′(h)` and `g″(h)`.

"`exp(h)` below zero, `h²/2 + h + 1` above: equation 4.19 of the thesis."
struct Q end
struct Exponential end
"`log(1 + exp(h))`"
struct Logistic end
"`1 / (1 + exp(-h))`, which is not convex."
struct Sigmoid end

const Activation = Union{Q, Exponential, Logistic, Sigmoid}
const CONVEX_ACTIVATIONS = Dict{String, Activation}(
    "q" => Q(),
    "exp" => Exponential(),
    "logistic" => Logistic(),
)

@inline function activate(::Q, h::Vec)
    below, above = bounded_exp(min(h, 0)), max(h, 0)
    slope = below + above
    return muladd(above * 0.5, above, slope), slope, below
end

@inline function activate(::Exponential, h::Vec)
    value = exp(h)
    return value, value, value
end

"Return `exp(-|h|)`, and from it `σ(h)` and `σ′(h)`, so that neither tail overflows or cancels."
@inline function sigmoid_parts(h::V) where {V <: Vec}
    tail = bounded_exp(-abs(h))
    upper = 1 / (1 + tail)
    lower = tail * upper
    return tail, if_less(h, zero(V), lower, upper), lower * upper
end

@inline function activate(::Logistic, h::Vec)
    tail, sigmoid, slope = sigmoid_parts(h)
    return max(h, 0) + unit_log1p(tail), sigmoid, slope
end

@inline function activate(::Sigmoid, h::Vec)
    _, sigmoid, slope = sigmoid_parts(h)
    return sigmoid, slope, slope * (1 - 2 * sigmoid)
end
