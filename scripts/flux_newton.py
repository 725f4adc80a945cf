"""Section 4.6.3 of the thesis in Flux, called from Python through plain juliacall.

Newton's method solves the extended q-sum for each image of MNIST, with every derivative from
automatic differentiation. For an experiment of your own, copy this file and change `QSum`, which is
the energy. `engine="flux"` trains the same model from an estimator.
"""

import argparse
import time
from statistics import median

import numpy as np

import pyoptprog as op
from pyoptprog import runtime

JULIA = """
using Flux, OptProg, Random

q(h) = h < 0 ? exp(h) : h^2 / 2 + h + 1

"Equation 4.20 without its ridge. Samples are columns, and `z` is `B x + b`."
struct QSum
    A::Matrix{Float32}
    log_p::Vector{Float32} # so that `p` stays positive, and the energy convex
    C::Matrix{Float32}
    d::Vector{Float32}
end
Flux.@layer QSum

function (f::QSum)(z, y)
    return exp.(f.log_p)' * q.(f.A * y .+ z) + sum(abs2, f.C * y .- f.d; dims = 1) / 2
end

function new_model(inputs, terms, quadratic_rows, outputs, seed)
    Random.seed!(seed)
    A = 0.1f0 * randn(Float32, terms, outputs)
    C = 0.02f0 * randn(Float32, quadratic_rows, outputs)
    energy = QSum(A, zeros(Float32, terms), C, zeros(Float32, quadratic_rows))
    newton = FluxProgram(energy; solver = "newton", ridge = 1, convexity = 1)
    offsets = Dense(inputs => terms; init = Flux.kaiming_normal, bias = fill(-2f0, terms))
    return Chain(offsets, ProgramLayer(newton, terms => outputs; tol = 1e-2))
end

function train_epoch!(model, optimiser, X, labels)
    targets = Flux.onehotbatch(Vector(labels), 0:9)
    batches = Flux.DataLoader((Matrix(X), targets); batchsize = 128, shuffle = true)
    Flux.train!((m, x, target) -> Flux.logitcrossentropy(m(x), target), model, batches, optimiser)
end

predict(model, X) = Flux.onecold(model(Matrix(X)), 0:9)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    # This starts a Julia that has Flux and OptProg, which juliacall then joins.
    runtime.require_flux()
    import juliacall

    jl = juliacall.newmodule("Newton")
    jl.seval(JULIA)

    (X, labels), (test_X, test_labels) = op.load_mnist("train"), op.load_mnist("test")
    model = jl.new_model(X.shape[1], 500, 100, 10, options.seed)
    optimiser = jl.Flux.setup(jl.Adam(1e-3), model)
    seconds = []
    for epoch in range(1, options.epochs + 1):
        began = time.perf_counter()
        jl.train_epoch_b(model, optimiser, X.T, labels)
        seconds.append(time.perf_counter() - began)
        accuracy = np.mean(np.asarray(jl.predict(model, test_X.T)) == test_labels)
        print(f"epoch {epoch}: test accuracy {accuracy:.2%} (thesis: 97.9%)", flush=True)
    print(f"time for a sample: {1e6 * median(seconds) / len(X):.0f} µs (thesis: 5,600 µs)")


if __name__ == "__main__":
    main()
