"""
The statistics of training. All but `steps` are for the present epoch. `loss` and `correct` are sums
weighted by the samples' weights, and `flat` counts the samples whose gradient was zero.
"""
Base.@kwdef mutable struct Tally
    steps::Int = 0
    batches::Int = 0
    weight::Float64 = 0.0
    loss::Float64 = 0.0
    correct::Float64 = 0.0
    iterations::Int = 0
    unconverged::Int = 0
    flat::Int = 0
end

function count_sample!(tally::Tally, weight, loss, correct::Bool, iterations, unconverged, flat)
    tally.weight += weight
    tally.loss += weight * loss
    tally.correct += weight * correct
    tally.iterations += iterations
    tally.unconverged += unconverged
    tally.flat += flat
    return nothing
end

function count_batch!(tally::Tally)
    tally.steps += 1
    tally.batches += 1
    return nothing
end
