"""Section 5.2.1 of the thesis in Flux, called from Python through plain juliacall.

Zygote differentiates through ten steps of descent on a network of 20 sigmoids. It trains on 1,000
images with plain Adam, one image at a time. For an experiment of your own, copy this file and
change `Network`, which is the energy.
"""

import argparse
import time
from statistics import median

import numpy as np

import pyoptprog as op
from pyoptprog import runtime

IMAGES, THESIS_EPOCHS = 1000, 30

JULIA = """
using Flux, OptProg, Random

"Equation 5.2 without its ridge. Samples are columns, and `z` is `B x + b`."
struct Network
    A::Matrix{Float32}
    w::Vector{Float32}
end
Flux.@layer Network

(f::Network)(z, y) = f.w' * sigmoid.(f.A * y .+ z)

function new_model(inputs, units, outputs, seed)
    Random.seed!(seed)
    energy = Network(0.3f0 * randn(Float32, units, outputs), 0.3f0 * randn(Float32, units))
    descent = FluxProgram(energy; steps = 10, step_size = 0.5, ridge = 1e-4)
    offsets = Dense(inputs => units; init = Flux.kaiming_normal)
    return Chain(offsets, ProgramLayer(descent, units => outputs))
end

function train_epoch!(model, optimiser, X, labels)
    targets = Flux.onehotbatch(Vector(labels), 0:9)
    batches = Flux.DataLoader((Matrix(X), targets); batchsize = 1, shuffle = true)
    Flux.train!((m, x, target) -> Flux.logitcrossentropy(m(x), target), model, batches, optimiser)
end

predict(model, X) = Flux.onecold(model(Matrix(X)), 0:9)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.epochs < THESIS_EPOCHS:
        parser.error(f"--epochs must be at least the thesis's {THESIS_EPOCHS}")

    # This starts a Julia that has Flux and OptProg, which juliacall then joins.
    runtime.require_flux()
    import juliacall

    jl = juliacall.newmodule("Descent")
    jl.seval(JULIA)

    X, labels = (array[:IMAGES] for array in op.load_mnist("train"))
    model = jl.new_model(X.shape[1], 20, 10, options.seed)
    optimiser = jl.Flux.setup(jl.Adam(1e-3), model)
    accuracies, seconds = [], []
    for epoch in range(1, options.epochs + 1):
        began = time.perf_counter()
        jl.train_epoch_b(model, optimiser, X.T, labels)
        seconds.append(time.perf_counter() - began)
        accuracies.append(np.mean(np.asarray(jl.predict(model, X.T)) == labels))
        print(f"epoch {epoch}: {accuracies[-1]:.1%}", flush=True)

    fall = np.max(np.maximum.accumulate(accuracies) - accuracies)
    print(f"after {THESIS_EPOCHS} epochs: {accuracies[THESIS_EPOCHS - 1]:.1%} (thesis: 96%)")
    print(f"deepest drop from an earlier best: {100 * fall:.1f} points (thesis: it falls)")
    print(f"time for a gradient: {1000 * median(seconds) / IMAGES:.2f} ms (thesis: 90 ms)")


if __name__ == "__main__":
    main()
