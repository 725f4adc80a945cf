"""
A loss with its targets. `weights` has a weight for each sample, or is empty. Python sends a loss as
the name of its type and its fields. `score!(dy, loss, y, sample)` returns the loss of one sample,
and writes its gradient in the outputs to `dy`.
"""
abstract type Loss{T} end

"""
The mean over the outputs of a function of one output and its target. A target that is NaN adds
nothing. A new one needs only two things, both in this file, above `LOSSES`:

- a subtype whose fields are `targets::Matrix{T}`, `weights::Vector{T}`, and then any options;
- `output_loss(loss, y, target, j)`, which returns the loss of output `j` and its derivative in `y`.
"""
abstract type ElementwiseLoss{T} <: Loss{T} end

"`(y - target)²`"
struct SquaredError{T} <: ElementwiseLoss{T}
    targets::Matrix{T}
    weights::Vector{T}
end

output_loss(::SquaredError, y, target, j) = (y - target)^2, 2 * (y - target)

"`|y - target|`"
struct AbsoluteError{T} <: ElementwiseLoss{T}
    targets::Matrix{T}
    weights::Vector{T}
end

output_loss(::AbsoluteError, y, target, j) = abs(y - target), sign(y - target)

"`(y - target) ([y > target] - levels[j])`, which the quantile of that level minimises."
struct Pinball{T} <: ElementwiseLoss{T}
    targets::Matrix{T}
    weights::Vector{T}
    levels::Vector{T}
end

function output_loss(loss::Pinball, y, target, j)
    slope = (y > target) - loss.levels[j]
    return slope * (y - target), slope
end

"""
The Tweedie deviance of the prediction `exp(scales[j] y)`, divided by `scales[j]²` so that it is
near the squared error of standardised targets. A power of 1 is Poisson's, and 2 is the gamma's.
"""
struct Tweedie{T} <: ElementwiseLoss{T}
    targets::Matrix{T}
    weights::Vector{T}
    scales::Vector{T}
    powers::Vector{T}
end

# With `μ = exp(η)`, half the deviance is the integral of `(μ - target) / μᵖ` from the target to `μ`.
function output_loss(loss::Tweedie{T}, y, target, j) where {T}
    scale, power = Float64(loss.scales[j]), Float64(loss.powers[j])
    η = scale * y
    own, crossed = exp((2 - power) * η), target * exp((1 - power) * η)
    half = if target == 0
        own / (2 - power)
    else
        log_ratio = η - log(Float64(target))
        own * box_cox(log_ratio, 2 - power) - crossed * box_cox(log_ratio, 1 - power)
    end
    return T(2 * half / scale^2), T(2 * (own - crossed) / scale)
end

"`(1 - exp(-λ x)) / λ`, which is `x` for `λ = 0`."
box_cox(x, λ) = λ == 0 ? x : -expm1(-λ * x) / λ

"`log(1 + exp(y)) - target y`"
struct BinaryCrossEntropy{T} <: ElementwiseLoss{T}
    targets::Matrix{T}
    weights::Vector{T}
end

function output_loss(::BinaryCrossEntropy, y, target, j)
    tail = exp(-abs(y))
    probability = (y < 0 ? tail : one(y)) / (1 + tail)
    return log1p(tail) + max(y, 0) - target * y, probability - target
end

"Cross-entropy of `softmax(y)` against `labels`, counted from zero, with label smoothing."
struct CrossEntropy{T} <: Loss{T}
    labels::Vector{Int64}
    classes::Int
    smoothing::T
    weights::Vector{T}
end

function CrossEntropy(labels, classes, smoothing, weights::Vector{T}) where {T}
    return CrossEntropy{T}(labels, classes, smoothing, weights)
end

"Every type of loss that is defined above."
const LOSSES = filter(type -> type isa UnionAll && !isabstracttype(type), subtypes_of(Loss))

"""
Evaluate `body` in a branch for the concrete type of the variable `loss`. The trainer is then
compiled once for all losses, and still has no dynamic dispatch or allocation for each sample.
"""
macro by_type(loss::Symbol, body)
    branch(type, otherwise) = :($loss isa $type ? $body : $otherwise)
    return esc(foldr(branch, LOSSES; init = :(error("a loss must be defined in losses.jl"))))
end

weight(loss::Loss{T}, sample::Int) where {T} = isempty(loss.weights) ? one(T) : loss.weights[sample]

function score!(dy::Vector{T}, loss::ElementwiseLoss{T}, y::Vector{T}, sample::Int) where {T}
    outputs = size(loss.targets, 1)
    total = zero(T)
    for j in 1:outputs
        target = loss.targets[j, sample]
        value, slope = isnan(target) ? (zero(T), zero(T)) : output_loss(loss, y[j], target, j)
        dy[j] = slope / outputs
        total += T(value)
    end
    return total / outputs
end

function score!(dy::Vector{T}, loss::CrossEntropy{T}, y::Vector{T}, sample::Int) where {T}
    (; classes, smoothing) = loss
    label = loss.labels[sample] + 1
    top = maximum(view(y, 1:classes))
    total = shortfall = zero(T)
    for j in 1:classes
        dy[j] = exp(y[j] - top)
        total += dy[j]
        shortfall += top - y[j]
    end
    for j in 1:classes
        dy[j] = dy[j] / total - smoothing / classes
    end
    dy[label] -= 1 - smoothing
    return log(total) + (1 - smoothing) * (top - y[label]) + smoothing * shortfall / classes
end

"Whether `y` predicts every label of the sample. It is false for a loss without labels."
is_correct(::Loss, ::Vector, ::Int) = false

function is_correct(loss::CrossEntropy, y::Vector, sample::Int)
    label = loss.labels[sample] + 1
    return all(j -> j < label ? y[j] < y[label] : y[j] <= y[label], 1:loss.classes)
end

function is_correct(loss::BinaryCrossEntropy, y::Vector, sample::Int)
    is_wrong(j) = y[j] > 0 ? 2 * loss.targets[j, sample] < 1 : 2 * loss.targets[j, sample] > 1
    return !any(is_wrong, axes(loss.targets, 1))
end

"Start to load what `score!` will read."
function prefetch(loss::Loss, sample::Int)
    isempty(loss.weights) || prefetch(Raw(loss.weights), sample, 1, 1)
    loss isa CrossEntropy && return prefetch(Raw(loss.labels), sample, 1, 1)
    return prefetch(Raw(loss.targets), 1, sample, min(size(loss.targets, 1), 64))
end

select_weights(weights::Vector, samples) = isempty(weights) ? weights : weights[samples]

function select_samples(loss::CrossEntropy, samples::Vector{Int})
    (; labels, classes, smoothing, weights) = loss
    return CrossEntropy(labels[samples], classes, smoothing, select_weights(weights, samples))
end

function select_samples(loss::L, samples::Vector{Int}) where {L <: ElementwiseLoss}
    targets, weights, options... = ntuple(i -> getfield(loss, i), Val(fieldcount(L)))
    return L(targets[:, samples], select_weights(weights, samples), options...)
end

"The weighted mean loss of the columns of `Y`, and its gradient."
function mean_loss(loss::Loss{T}, Y::Matrix{T}) where {T}
    y, dy, dY = zeros(T, size(Y, 1)), zeros(T, size(Y, 1)), similar(Y)
    total_weight = sum(sample -> Float64(weight(loss, sample)), axes(Y, 2))
    total = 0.0
    for sample in axes(Y, 2)
        share = weight(loss, sample) / total_weight
        total += share * score!(dy, loss, copyto!(y, view(Y, :, sample)), sample)
        dY[:, sample] .= T(share) .* dy
    end
    return total, dY
end
