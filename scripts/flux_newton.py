"""Section 4.6.3 of the thesis: the extended q-sum as a Newton-solved Flux layer, on MNIST.

It trains with the estimator's defaults, once with Flux and once with the native trainer.
"""

import argparse
from statistics import median

import pyoptprog as op


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    (X, labels), test = op.load_mnist("train"), op.load_mnist("test")
    program = op.TermSum(terms=500, activation="q", quadratic_rows=100)
    for engine in ("flux", "native"):
        model = op.ProgramClassifier(
            program, epochs=options.epochs, engine=engine, verbose=True, random_state=options.seed
        ).fit(X, labels)
        micros = 1e6 * median(epoch["seconds"] for epoch in model.history_) / len(X)
        print(
            f"{engine}: training {model.score(X, labels):.2%}, test {model.score(*test):.2%}, "
            f"{micros:.0f} µs a sample"
        )
    print("thesis: training 99.8%, test 97.9%, 5,600 µs a sample")


if __name__ == "__main__":
    main()
