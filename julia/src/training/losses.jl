# `score!(dy, loss, y, row)` returns the loss of one row and writes its gradient to the outputs
# in `dy`. `weights` has a weight for each row, or is empty.

"Cross-entropy of `softmax(y)` against `labels`, counted from zero, with label smoothing."
struct CrossEntropy{T}
    labels::Vector{Int64}
    classes::Int
    smoothing::T
    weights::Vector{T}
end

function CrossEntropy(labels, classes, smoothing, weights::Vector{T}) where {T}
    return CrossEntropy{T}(labels, classes, smoothing, weights)
end

"The mean over the outputs of `(y - target)²`. A target that is NaN adds nothing."
struct SquaredError{T}
    targets::Matrix{T}
    weights::Vector{T}
end

"The mean over the outputs of `log(1 + exp(y)) - target y`. A target that is NaN adds nothing."
struct BinaryCrossEntropy{T}
    targets::Matrix{T}
    weights::Vector{T}
end

const Loss{T} = Union{CrossEntropy{T}, SquaredError{T}, BinaryCrossEntropy{T}}

weight(loss::Loss{T}, row::Int) where {T} = isempty(loss.weights) ? one(T) : loss.weights[row]

"Start to load what `score!` will read."
function prefetch(loss::Loss, row::Int)
    isempty(loss.weights) || prefetch(Raw(loss.weights), row, 1, 1)
    loss isa CrossEntropy && return prefetch(Raw(loss.labels), row, 1, 1)
    return prefetch(Raw(loss.targets), 1, row, min(size(loss.targets, 1), 64))
end

function score!(dy::Vector{T}, loss::CrossEntropy{T}, y::Vector{T}, row::Int) where {T}
    (; classes, smoothing) = loss
    label, top = loss.labels[row] + 1, maximum(view(y, 1:classes))
    total = shortfall = zero(T)
    for j in 1:classes
        total += dy[j] = exp(y[j] - top)
        shortfall += top - y[j]
    end
    for j in 1:classes
        dy[j] = dy[j] / total - smoothing / classes
    end
    dy[label] -= 1 - smoothing
    return log(total) + (1 - smoothing) * (top - y[label]) + smoothing * shortfall / classes
end

function score!(dy::Vector{T}, loss::SquaredError{T}, y::Vector{T}, row::Int) where {T}
    outputs, total = size(loss.targets, 1), zero(T)
    for j in 1:outputs
        target = loss.targets[j, row]
        error = isnan(target) ? zero(T) : y[j] - target
        dy[j] = 2 * error / outputs
        total += error^2
    end
    return total / outputs
end

function score!(dy::Vector{T}, loss::BinaryCrossEntropy{T}, y::Vector{T}, row::Int) where {T}
    outputs, total = size(loss.targets, 1), zero(T)
    for j in 1:outputs
        target, tail = loss.targets[j, row], exp(-abs(y[j]))
        dy[j] = isnan(target) ? 0 : ((y[j] < 0 ? tail : one(T)) / (1 + tail) - target) / outputs
        total += isnan(target) ? zero(T) : log1p(tail) + max(y[j], 0) - target * y[j]
    end
    return total / outputs
end

function is_correct(loss::CrossEntropy{T}, y::Vector{T}, row::Int) where {T}
    label = loss.labels[row] + 1
    return all(j -> j < label ? y[j] < y[label] : y[j] <= y[label], 1:loss.classes)
end
function is_correct(loss::BinaryCrossEntropy{T}, y::Vector{T}, row::Int) where {T}
    return !any(
        j -> y[j] > 0 ? 2 * loss.targets[j, row] < 1 : 2 * loss.targets[j, row] > 1,
        axes(loss.targets, 1),
    )
end
is_correct(::SquaredError, ::Vector, ::Int) = false

"The weighted mean loss of the columns of `Y`, and its gradient."
function mean_loss(loss::Loss{T}, Y::Matrix{T}) where {T}
    y, dy, dY = zeros(T, size(Y, 1)), zeros(T, size(Y, 1)), similar(Y)
    total, mass = 0.0, sum(row -> Float64(weight(loss, row)), axes(Y, 2))
    for row in axes(Y, 2)
        share = weight(loss, row) / mass
        total += share * score!(dy, loss, copyto!(y, view(Y, :, row)), row)
        dY[:, row] .= T(share) .* dy
    end
    return total, dY
end
