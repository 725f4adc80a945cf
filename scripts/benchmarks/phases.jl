# Where the time of training the headline model goes, in microseconds per sample.
#
# Usage: julia --threads=N --project=julia scripts/benchmarks/phases.jl
# It reads the bundled MNIST through `gzip`.

using LinearAlgebra
using OptProg
using OptProg: AdamStep, CrossEntropy, LayerState, Stopping, Params, chunks, parallel
using Random

const BATCH, TERMS, QUADRATIC_ROWS, CLASSES, TOL = 128, 500, 100, 10, 0.01

function mnist(name::String, header::Int)
    path = joinpath(@__DIR__, "..", "..", "pyoptprog", "data", "mnist", "train-$name-ubyte.gz")
    return read(`gzip -dc $path`)[(header + 1):end]
end

function headline(X::Matrix{Float32}, labels::Vector{Int})
    normal(std, shape...) = Float32.(std * randn(shape...))
    params = Params{Float32}(
        :A => normal(0.1, TERMS, CLASSES),
        :B => normal(0.05, TERMS, size(X, 1)),
        :b => fill(-2.0f0, TERMS),
        :p => ones(Float32, TERMS),
        :C => normal(0.02, QUADRATIC_ROWS, CLASSES),
        :d => zeros(Float32, QUADRATIC_ROWS),
    )
    averages() = Params{Float32}(name => zero(array) for (name, array) in params)
    starts, scales = zeros(Float32, CLASSES, size(X, 2)), ones(Float32, size(X, 1))
    state = LayerState{Float32}(params, averages(), averages(), starts, scales)
    loss = CrossEntropy{Float32}(labels, CLASSES, 0.1, Float32[])
    program = TermSum(quadratic_rows = QUADRATIC_ROWS)
    return only(OptProg.chain([program], [state], X, loss, BATCH, Stopping{Float32}(TOL, 200)))
end

"The seconds in each phase of one epoch, and its Newton iterations."
function epoch!(learner, rows::Int, epoch::Int, pool)
    layer, seconds, iterations = learner.layer, zeros(4), 0
    for (batch, chosen) in enumerate(Iterators.partition(randperm(rows), BATCH))
        learner.step = AdamStep{Float32}(0.003, (epoch - 1) * cld(rows, BATCH) + batch)
        OptProg.select!(layer, chosen)
        seconds[1] += @elapsed parallel(OptProg.gather_chunk!, pool, layer, chunks(layer))
        seconds[2] += @elapsed OptProg.multiply!(learner.front, pool)
        seconds[3] += @elapsed parallel(OptProg.learn_chunk!, pool, learner, chunks(layer))
        seconds[4] += @elapsed OptProg.update!(learner, batch, pool)
        iterations += sum(slot -> layer.outcomes[slot].iterations, eachindex(chosen))
    end
    return seconds, iterations
end

"The rate of a large BLAS product, in multiply-adds a microsecond."
function blas_rate()
    BLAS.set_num_threads(Threads.nthreads())
    square = rand(Float32, 1536, 1536)
    return 1536^3 / minimum(_ -> @elapsed(square * square), 1:10) / 1.0e6
end

function report(X::Matrix{Float32})
    Random.seed!(0)
    learner, rows = headline(X, Int.(mnist("labels-idx1", 8))), size(X, 2)
    results = OptProg.with_pool(Threads.nthreads()) do pool
        [epoch!(learner, rows, epoch, pool) for epoch in 1:6][2:end]
    end
    samples = rows * length(results)
    micros, iterations = 1.0e6 * sum(first, results) / samples, sum(last, results) / samples

    # The floor is each phase's multiply-adds at the rate of a large BLAS product.
    rate = blas_rate()
    product, n = TERMS * count(!iszero, X) / rows, CLASSES
    # An evaluation is two products with A, and 14 operations for each term.
    evaluation = 2n * TERMS + 14TERMS
    solving = (iterations + 1) * evaluation +
        TERMS * n * (n + 1) / 2 +
        3n * (TERMS + QUADRATIC_ROWS)
    floors = [0, product, solving, product + 10 * TERMS * size(X, 1) / BATCH] / rate
    names = ["gather the rows", "B x", "solve and reverse", "gradient of B, and Adam", "total"]
    for (name, time, floor) in zip(names, [micros; sum(micros)], [floors; sum(floors)])
        println(rpad(name, 26), round(time; digits = 2), "  floor ", round(floor; digits = 2))
    end
    println("Newton iterations per row: ", round(iterations; digits = 2))
    return println("BLAS: ", round(rate / 1000; digits = 1), " billion multiply-adds a second")
end

images = reshape(mnist("images-idx3", 16) ./ 255.0f0, 784, :)
println("MNIST")
report(images)
println("\nThe same with each pixel's mean taken off, which makes it dense")
report(images .- sum(images; dims = 2) ./ size(images, 2) .+ 0.01f0)
