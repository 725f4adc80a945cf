"""The loop over epochs: shuffling, the history, early stopping and the progress bar."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from pyoptprog.training.losses import mean_loss
from pyoptprog.training.model import Model, State
from pyoptprog.training.options import Settings
from pyoptprog.training.steps import Stepper
from pyoptprog.training.training_set import TrainingSet

Progress = Callable[[float, float], None]
"""Shows the number of epochs that are done, and the loss."""


class Validation(NamedTuple):
    """The rows that are held out and scored in the first `epochs`, and train in any later ones.

    With `calibrate`, they calibrate the loss when they have been held out for the last time. Only
    one epoch in `every` is scored, counting back from that one.
    """

    rows: np.ndarray
    epochs: int
    calibrate: bool
    every: int = 1


def run_epochs(
    model: Model,
    data: TrainingSet,
    validation: Validation | None = None,
    after_epoch: Callable[[], None] | None = None,
    verbose: bool = False,
) -> None:
    """Train until the model's history has every epoch, or patience runs out."""
    state = model.state
    epochs, patience = model.settings["epochs"], model.settings["patience"]
    held_epochs = validation.epochs if validation else 0
    held = data.take(validation.rows if validation else data.rows[:0])
    others = np.setdiff1d(data.rows, validation.rows) if validation else data.rows

    def calibrate() -> None:
        if validation and validation.calibrate:
            model.loss = model.loss.calibrated(model.outputs(held), held.y, held.weights)

    stepper = Stepper(model, data)
    with _progress(verbose, epochs) as show, closing(state):
        while len(state.history) < epochs:
            if patience and _epochs_since_best(state) >= patience:
                break
            if len(state.history) < held_epochs:
                record = _run_epoch(stepper, others, show)
                if validation and (held_epochs - record["epoch"]) % validation.every == 0:
                    record |= _validate(model, held)
            else:
                record = _run_epoch(stepper, data.rows, show)
            if record["epoch"] == held_epochs < epochs:
                calibrate()
            state.history.append(record)
            if patience and _epochs_since_best(state) == 0:
                state.best = {name: array.copy("F") for name, array in state.params.items()}
            if after_epoch:
                after_epoch()
            show(len(state.history), record["loss"])
            if _is_stuck(model):
                break
        state.params.update(state.best)
    if held_epochs == epochs or len(state.history) < held_epochs:
        calibrate()
    _warn(model, len(others))


def _run_epoch(stepper: Stepper, rows: np.ndarray, show: Progress) -> dict[str, Any]:
    """Train once on each of the `rows`, and return the epoch's record for the history."""
    began = time.perf_counter()
    state, settings = stepper.model.state, stepper.model.settings
    epoch = len(state.history)
    order = np.random.default_rng([state.seed, epoch]).permutation(rows)
    rates = learning_rates(settings, epoch, math.ceil(len(rows) / settings["batch_size"]))
    state.begin_epoch()
    while state.count("batches") < len(rates):
        if not stepper.advance(order, rates):
            raise FloatingPointError(
                f"training diverged in epoch {epoch + 1}: a loss or gradient is not finite. The "
                "model keeps its last good step. Lower learning_rate, scale the inputs, or use "
                "float64."
            )
        loss = state.count("loss") / state.count("weight")
        show(epoch + state.count("batches") / len(rates), loss)
    accuracy = state.count("correct") / state.count("weight")
    return {
        "epoch": epoch + 1,
        "loss": loss,
        "accuracy": accuracy if stepper.model.loss.classifies else None,
        "validation_loss": None,
        "validation_score": None,
        "iterations": state.count("iterations") / len(rows),
        "unconverged": int(state.count("unconverged")),
        "seconds": time.perf_counter() - began,
    }


def learning_rates(settings: Settings, epoch: int, batches: int) -> np.ndarray:
    """The learning rate of each batch of `epoch`, which is counted from zero."""
    rates = np.full(batches, float(settings["learning_rate"]))
    if settings["schedule"] == "cosine":
        done = (epoch * batches + np.arange(batches)) / (settings["epochs"] * batches)
        rates *= (1 + np.cos(np.pi * done)) / 2
    return rates


def _validate(model: Model, held: TrainingSet) -> dict[str, float]:
    outputs = model.outputs(held)
    score = model.loss.score(outputs, held.y, held.weights if len(held.weights) else None)
    loss = mean_loss(model.julia_loss(held), outputs)
    return {"validation_loss": loss, "validation_score": float(score)}


def _is_stuck(model: Model) -> bool:
    """Whether the line search found no step, so that every later epoch would be the same."""
    losses = [record["loss"] for record in model.state.history[-2:]]
    return model.settings["optimizer"] == "line_search" and losses[:1] == losses[1:]


def _epochs_since_best(state: State) -> int:
    losses = np.nan_to_num([record["validation_loss"] for record in state.history], nan=np.inf)
    return len(losses) - 1 - int(np.argmin(losses)) if len(losses) else 0


def _warn(model: Model, count: int) -> None:
    """Warn of dead zones and failed solves among the `count` samples of the last epoch."""
    dead = model.state.count("flat") / count
    if dead >= 0.05 and any(layer.boxed for _, layer in model.program.layers()):
        warnings.warn(
            f"in the last epoch, {dead:.0%} of the rows were in a dead zone of the linear program, "
            "where the gradient is zero. A smooth program, such as TermSum, has no dead zones.",
            ConvergenceWarning,
            stacklevel=6,
        )
    if unconverged := int(model.state.count("unconverged")):
        warnings.warn(
            f"in the last epoch, the forward or backward solve of {unconverged} of {count} rows "
            "did not converge. Raise tol, lower learning_rate, scale the inputs, or use float64.",
            ConvergenceWarning,
            stacklevel=6,
        )


@contextmanager
def _progress(verbose: bool, epochs: int) -> Iterator[Progress]:
    if not verbose:
        yield lambda done, loss: None
        return
    from rich import console, progress

    columns = *progress.Progress.get_default_columns(), progress.TimeElapsedColumn()
    # The bar redraws only when told to, since a thread of its own would take time from Julia's.
    bar = progress.Progress(*columns, console=console.Console(stderr=True), auto_refresh=False)
    with bar:
        task = bar.add_task("training", total=epochs)

        def show(done: float, loss: float) -> None:
            text = f"epoch {math.ceil(done)}/{epochs}, loss {loss:.4f}"
            bar.update(task, completed=done, description=text, refresh=True)

        yield show
