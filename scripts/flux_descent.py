"""Section 5.2.1 of the thesis: Flux differentiates ten steps of descent on 20 sigmoid units.

It trains on 1,000 images with plain Adam, one image at a time, and scores them after each epoch.
"""

import argparse
from statistics import median

import pyoptprog as op

ROWS, THESIS_EPOCHS = 1000, 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.epochs < THESIS_EPOCHS:
        parser.error(f"--epochs must be at least the thesis's {THESIS_EPOCHS}")

    X, labels = (array[:ROWS] for array in op.load_mnist("train"))
    model = op.ProgramClassifier(
        op.UnrolledDescent(units=20, steps=10, step_size=0.5),
        engine="flux",
        batch_size=1,
        learning_rate=1e-3,
        weight_decay=0,
        dropout=0,
        label_smoothing=0,
        random_state=options.seed,
    )
    accuracies = []
    for epoch in range(1, options.epochs + 1):
        accuracies.append(model.partial_fit(X, labels, classes=range(10)).score(X, labels))
        print(f"epoch {epoch}: {accuracies[-1]:.1%}", flush=True)

    fall = max(max(accuracies[: epoch + 1]) - now for epoch, now in enumerate(accuracies))
    milliseconds = 1000 * median(epoch["seconds"] for epoch in model.history_) / ROWS
    print(f"after {THESIS_EPOCHS} epochs: {accuracies[THESIS_EPOCHS - 1]:.1%} (thesis: 96%)")
    print(
        f"later: {'falls' if fall >= 0.01 else 'does not fall'} by a point or more (thesis: falls);"
        f" the deepest drop from an earlier best is {100 * fall:.1f} points"
    )
    print(f"time per gradient: {milliseconds:.2f} ms (thesis: 90 ms)")


if __name__ == "__main__":
    main()
