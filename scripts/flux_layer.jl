# A program as a layer of a Flux model, from Julia alone. It learns which quadrants a point is in.
#
# Usage: julia scripts/flux_layer.jl, in an environment that has Flux and OptProg.

using Flux
using OptProg
using Random

function main()
    Random.seed!(0)
    X = randn(Float32, 2, 512)
    labels = X[1, :] .* X[2, :] .> 0
    targets = Flux.onehotbatch(labels, (false, true))

    model = Chain(
        Dense(2 => 8, tanh),
        ProgramLayer(TermSum(quadratic_rows = 4), 8 => 2; terms = 16),
    )
    state = Flux.setup(Adam(0.03), model)
    for _ in 1:200
        gradient, = Flux.gradient(m -> Flux.logitcrossentropy(m(X), targets), model)
        Flux.update!(state, model, gradient)
    end
    right = count(Flux.onecold(model(X), (false, true)) .== labels)
    return println("$right of $(length(labels)) points are classified correctly")
end

main()
