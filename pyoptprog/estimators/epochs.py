"""The loop over epochs: shuffling, history, early stopping and the progress bar."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from pyoptprog.engines.losses import SquaredError
from pyoptprog.estimators import training
from pyoptprog.estimators.settings import learning_rates
from pyoptprog.estimators.training import State, Task


class Validation(NamedTuple):
    """Rows that are scored after each of the first `epochs`, and trained on only after those.

    `score` gives their present loss and score, and `finish` is called once they have served.
    """

    rows: np.ndarray
    epochs: int
    score: Callable[[], tuple[float, float]]
    finish: Callable[[], None]


def run_epochs(
    task: Task,
    state: State,
    rows: np.ndarray,
    *,
    validation: Validation | None = None,
    after_epoch: Callable[[], None] | None = None,
    verbose: bool = False,
) -> None:
    """Train on `rows` until `state.history` has every epoch, or patience runs out."""
    epochs, patience = task.settings["epochs"], task.settings["patience"]
    others = np.setdiff1d(rows, validation.rows) if validation else rows
    # Set-up is no part of the first epoch's time.
    rules = None if task.regions is None else task.regions.rules
    task.engine.prepare(state.params, task.X.dtype, rules, task.settings["optimizer"] != "adam")
    with _progress(verbose, epochs) as show:
        while len(state.history) < epochs:
            if patience and _epochs_since_best(state) >= patience:
                break
            held = validation if validation and len(state.history) < validation.epochs else None
            record = _run_epoch(task, state, others if held else rows, show)
            if held:
                record["validation_loss"], record["validation_score"] = held.score()
                if record["epoch"] == held.epochs < epochs:
                    held.finish()
            state.history.append(record)
            if patience and _epochs_since_best(state) == 0:
                state.best = {name: array.copy("F") for name, array in state.params.items()}
            if after_epoch:
                after_epoch()
            show(len(state.history), record["loss"])
            if _is_stuck(task, state):
                break
    state.params.update(state.best)
    if validation and (validation.epochs == epochs or len(state.history) < validation.epochs):
        validation.finish()
    _warn(task, state, len(others))


def _is_stuck(task: Task, state: State) -> bool:
    """Whether the line search found no step, so that every later epoch would be the same."""
    losses = [record["loss"] for record in state.history[-2:]]
    return task.settings["optimizer"] == "line_search" and losses[:1] == losses[1:]


def _epochs_since_best(state: State) -> int:
    losses = np.nan_to_num([record["validation_loss"] for record in state.history], nan=np.inf)
    return len(losses) - 1 - int(np.argmin(losses)) if len(losses) else 0


def _run_epoch(
    task: Task, state: State, rows: np.ndarray, show: Callable[..., None]
) -> dict[str, Any]:
    began, epoch = time.perf_counter(), len(state.history)
    order = np.random.default_rng([state.seed, epoch]).permutation(rows)
    rates = learning_rates(task.settings, epoch, math.ceil(len(rows) / task.settings["batch_size"]))
    state.begin_epoch()
    while state.count("batches") < len(rates):
        if not training.advance(task, state, order, rates):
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
        "accuracy": None if isinstance(task.loss, SquaredError) else accuracy,
        "validation_loss": None,
        "validation_score": None,
        "iterations": state.count("iterations") / len(rows),
        "unconverged": int(state.count("unconverged")),
        "seconds": time.perf_counter() - began,
    }


def _warn(task: Task, state: State, rows: int) -> None:
    dead = state.count("flat") / rows
    if dead >= 0.05 and any(layer.boxed for _, layer in task.engine.program.layers()):
        warnings.warn(
            f"in the last epoch, {dead:.0%} of the rows were in a dead zone of the linear program, "
            "where the gradient is zero. A smooth program, such as TermSum, has no dead zones.",
            ConvergenceWarning,
            stacklevel=6,
        )
    if unconverged := int(state.count("unconverged")):
        warnings.warn(
            f"in the last epoch, the forward or backward solve of {unconverged} of {rows} rows did "
            "not converge. Raise tol, lower learning_rate, scale the inputs, or use float64.",
            ConvergenceWarning,
            stacklevel=6,
        )


@contextmanager
def _progress(verbose: bool, epochs: int) -> Iterator[Callable[[float, float], None]]:
    if not verbose:
        yield lambda done, loss: None
        return
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    # The bar redraws only when told to, since a thread of its own would take time from Julia's.
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False) as bar:
        task = bar.add_task("training", total=epochs)

        def show(done: float, loss: float) -> None:
            text = f"epoch {math.ceil(done)}/{epochs}, loss {loss:.4f}"
            bar.update(task, completed=done, description=text, refresh=True)

        yield show
