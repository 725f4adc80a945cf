"""
What training has done. All but `steps` are for the present epoch. `loss` and `correct` are sums
that are weighted, like `weight`, and `flat` counts the rows whose gradient was zero.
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

function count_row!(
    tally::Tally,
    mass::Real,
    loss::Real,
    correct::Bool,
    iterations::Int,
    doubtful::Bool,
    flat::Bool,
)
    tally.weight += mass
    tally.loss += mass * loss
    tally.correct += mass * correct
    tally.iterations += iterations
    tally.unconverged += doubtful
    tally.flat += flat
    return nothing
end

function count_batch!(tally::Tally)
    tally.steps += 1
    tally.batches += 1
    return nothing
end
