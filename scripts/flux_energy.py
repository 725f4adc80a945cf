"""An energy of your own, written as a Flux model and solved by Newton's method."""

import tempfile
from pathlib import Path

from sklearn.datasets import make_moons

import pyoptprog as op

# Softplus is convex, so with the ridge this is strongly convex in y whatever the weights.
ENERGY = """
Chain(
    Parallel(+, Chain(Dense(n_inputs => 16, tanh), Dense(16 => 16)), Dense(n_outputs => 16)),
    h -> sum(softplus.(h); dims = 1),
)
"""


def main() -> None:
    X, labels = make_moons(600, noise=0.15, random_state=0)
    program = op.FluxProgram(ENERGY, solver="newton", ridge=1.0, convexity=1.0)
    model = op.ProgramClassifier(program, epochs=30, learning_rate=0.02, random_state=0)
    model.fit(X[:400], labels[:400])
    print({name: array.shape for name, array in model.params_.items()})
    print(f"largest error bound: {model.solve(X).error_bound.max():.1e}")

    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "moons.npz"))
        loaded = op.load(Path(folder, "moons.npz"), allow_code=True)
    print(f"held-out accuracy: {loaded.score(X[400:], labels[400:]):.1%}")


if __name__ == "__main__":
    main()
