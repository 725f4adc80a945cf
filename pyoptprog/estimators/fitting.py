"""The course of a fit: checks, initial parameters, trials, epochs and checkpoints."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import check_random_state

from pyoptprog import storage
from pyoptprog.data.copies import originals_in_matrix
from pyoptprog.engines.arrays import Params
from pyoptprog.engines.julia import mean_loss
from pyoptprog.engines.losses import Loss
from pyoptprog.estimators import settings, trials
from pyoptprog.estimators.checkpoints import Checkpoint, is_plain, splits_copies, stored_header
from pyoptprog.estimators.epochs import Validation, run_epochs
from pyoptprog.estimators.inputs import Data, Reader
from pyoptprog.estimators.training import State, Task
from pyoptprog.programs.base import Program

_TRAINING_OPTIONS = (
    "epochs",
    "batch_size",
    "learning_rate",
    "schedule",
    "optimizer",
    "weight_decay",
    "dropout",
    "label_smoothing",
    "validation_fraction",
    "patience",
    "tol",
)


_log = logging.getLogger(__name__)


class Learner(Reader):
    """The part of an estimator that trains. A subclass says how targets become a loss."""

    program: Program | None
    tol: float | None
    engine: str
    verbose: bool
    random_state: Any
    trials_: Sequence[trials.Trial] = ()

    _training_tol: float
    """Training needs less accuracy than prediction: this is its tolerance unless `tol` is set."""

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray | None) -> int:
        """Set the fitted attributes that describe the targets, and return how many outputs."""
        raise NotImplementedError

    def _loss(self, y: np.ndarray, weights: np.ndarray, chosen: dict[str, Any]) -> Loss:
        """The loss, in the precision of `weights`, which may be empty."""
        raise NotImplementedError

    def _score_outputs(self, outputs: np.ndarray, y: np.ndarray, weights: Any) -> float:
        raise NotImplementedError

    def _stored(self) -> tuple[str, dict[str, Any], storage.Arrays]:
        raise NotImplementedError

    def _validation_rows(self, y: np.ndarray, rows: np.ndarray, size: int, seed: int) -> np.ndarray:
        return np.random.default_rng(seed).choice(rows, size, replace=False)

    def _unfitted_program(self, table: bool = False, outputs: int = 1) -> Program:
        """A checked copy of the program, in the units in which it is trained."""
        if self.program is None:
            return settings.default_program(table, outputs)
        if not isinstance(self.program, Program):
            raise ValueError(f"program must be a program such as TermSum, not {self.program!r}")
        self.program.check()
        program: Program = clone(self.program)
        return program

    def _fit_program(self, data: Data, outputs: int) -> Program:
        return self._unfitted_program(data.ramped, outputs)

    def _calibrates(self) -> bool:
        return False

    def _calibration_rows(self, data: Data) -> np.ndarray:
        """Those to hold out, if neither trials nor validation have any."""
        raise NotImplementedError

    def _calibrate(self, held: Data) -> None:
        """Learn what can be learned only from rows that the parameters have not trained on."""

    def _calibration(self) -> dict[str, Any]:
        """What `_calibrate` has learned, as JSON values."""
        return {}

    def _recalibrate(self, stored: dict[str, Any]) -> None:
        """Take any `_calibration` that is among the values of a file or of a trial."""

    def _held_loss(self, held: Data) -> float:
        """The loss of the predictions for `held`, with nothing added that serves only training."""
        loss = self._loss(held.y, held.weights, {"label_smoothing": 0})
        return mean_loss(loss, self._tempered(self._held_outputs(held)))

    def _held_outputs(self, held: Data) -> np.ndarray:
        tol = self._inner_tol(self.tol)
        return self.program_.outputs(self.params_, held.X, held.regions, tol)[0]

    def _tempered(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def _usable(self, data: Data, params: Params) -> Data:
        """`data` with its regions, and only the rows that can train."""
        return data

    def _learn_trends(self, data: Data) -> None:
        """Set how the trained model goes on beyond the range of a table's numbers."""

    def _learn_residuals(self, data: Data) -> None:
        """What is left to learn from `data` once the parameters have trained on it."""

    def _inner_tol(self, tol: float | None) -> float | None:
        """A user's tolerance in the program's units."""
        return tol

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        checkpoint: storage.StrPath | None = None,
    ) -> Self:
        """Train from new initial parameters.

        With `checkpoint`, the state is saved to that file after each epoch. If the file exists,
        training goes on from it, and ends as an unbroken run would. It is also a model file.
        """
        stored_table = stored_header(checkpoint).get("table")
        return self._fit(self._begin(X, y, sample_weight, stored_table=stored_table), checkpoint)

    def _fit(self, data: Data, checkpoint: storage.StrPath | None) -> Self:
        """Train the model that `_begin` has started, on what that returned."""
        header, held, count = stored_header(checkpoint), data.rows[:0], len(data.rows)
        if splits_copies(header):
            data = data._replace(splits_copies=True)
        if fraction := self.settings_["validation_fraction"]:
            if count < 2:
                raise ValueError("validation_fraction needs more than 1 sample")
            held = self._hold_out(data, min(max(round(fraction * count), 1), count - 1))
        adam, calibrates = self.settings_["optimizer"] == "adam", self._calibrates()
        if adam and data.ramped and count - len(held) >= trials.LEAST_ROWS:
            self._try_out(data._replace(rows=np.setdiff1d(data.rows, held)), header.get("trials"))
        epochs, calibrates = self.settings_["epochs"], calibrates and not is_plain(header)
        if adam and calibrates and not (len(held) or self.trials_):
            # These rows train too, once the logits have all but reached their final size.
            held, epochs = self._calibration_rows(data), round(0.7 * epochs)
        self._keep_solutions(data)
        task, save = self._task(data, self.settings_), None
        if checkpoint is not None:
            file = Checkpoint(checkpoint, task, self.random_state, data.splits_copies)
            self._adopt(file.resume(self._state))
            self._recalibrate(header)
            save = partial(self._save_to, file)
        validation = self._validation(data, held, epochs, calibrates) if len(held) else None
        self._train(task, data.rows, validation, save, self.verbose)
        self._learn_trends(data)
        self._learn_residuals(data)
        return self

    def _save_to(self, file: Checkpoint) -> None:
        file.save(self._state, *self._stored())

    def _sample_rows(self, data: Data, size: int) -> np.ndarray:
        """`size` of the training rows, as the seed chooses them, in order."""
        return np.sort(self._validation_rows(data.y, data.rows, size, self._state.seed))

    def _hold_out(self, data: Data, size: int) -> np.ndarray:
        """About `size` of the training rows, but not all, with every copy of each of them."""
        if data.splits_copies:
            return self._sample_rows(data, size)
        spans = None if data.source is None else data.source.encoding.spans
        originals = data.rows[originals_in_matrix(data.X, data.rows, spans)]
        distinct = np.unique(originals)
        size = min(max(round(size * len(distinct) / len(originals)), 1), len(distinct) - 1)
        held = self._sample_rows(data._replace(rows=distinct), size)
        return data.rows[np.isin(originals, held)]

    def _try_out(self, data: Data, earlier: list[trials.Trial] | None) -> None:
        """Start again as trials choose. A run that resumes has its `earlier` ones."""
        free = [name for name in trials.VARIED if getattr(self, name) is None]
        if earlier is None:
            if self.verbose:
                _log.info("Trying settings on held-out rows.")
            scales, probed = trials.probe(split := trials.Split.of(self, data))
            needed = free or self._calibrates()
            earlier = trials.search(split, scales, free, probed) if needed else []
            self._start(data, scales)
        self.trials_ = earlier
        if earlier:
            best = trials.best(earlier)
            self.settings_ |= {name: best[name] for name in free}
            self._recalibrate(best if self._calibrates() else {})

    def _keep_solutions(self, data: Data) -> None:
        """Make room for each row's last solution, from which the next epoch starts."""
        for (prefix, layer), n in zip(
            self.program_.layers(), self.program_.n_variables(self.params_), strict=True
        ):
            if layer.warm_starts and self.settings_["epochs"] > 1:
                self._state.starts[prefix] = np.zeros((data.X.shape[0], n), data.X.dtype)

    def _train(
        self,
        task: Task,
        rows: np.ndarray,
        validation: Validation | None = None,
        save: Callable[[], None] | None = None,
        verbose: bool = False,
    ) -> None:
        state = self._state
        try:
            run_epochs(task, state, rows, validation=validation, after_epoch=save, verbose=verbose)
        finally:
            state.starts, state.best = {}, {}

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, targets: Any = None) -> Self:
        if self.__sklearn_is_fitted__():
            data = self._check_data(X, y, sample_weight, reset=False)
            X = data.X.astype(self._state.input_scales.dtype, copy=False)
            # Julia updates these in place, and the user may have replaced them since.
            checked = self.program_.check_params(self.params_, X.shape[1], X.dtype)
            data = self._usable(data, checked)._replace(X=X, weights=data.weights.astype(X.dtype))
            self._state.params = {name: array.copy("F") for name, array in checked.items()}
            self._adopt(self._state)
        else:
            data = self._begin(X, y, sample_weight, targets)
        given = {name: value for name, value in self._options().items() if value is not None}
        one_epoch = {"epochs": len(self.history_) + 1, "schedule": "constant", "patience": None}
        chosen = settings.choose(self.settings_ | given, data.X.shape, is_classifier(self))
        self._train(self._task(data, chosen | one_epoch), data.rows)
        self._learn_residuals(data)
        return self

    def _options(self) -> settings.Settings:
        options = self.get_params(deep=False)
        fixed = {"optimizer": "adam", "tol": None}
        return fixed | {name: options[name] for name in _TRAINING_OPTIONS if name in options}

    def _begin(
        self, X: Any, y: Any, sample_weight: Any, targets: Any = None, stored_table: Any = None
    ) -> Data:
        """Check everything and start a new model. A refusal leaves an earlier fit as it was."""
        new = clone(self)
        data = new._check_data(X, y, sample_weight, reset=True, stored_table=stored_table)
        X, y, weights, rows = data.X, data.y, data.weights, data.rows
        options, shape = self._options(), (len(rows), X.shape[1])
        if y.ndim == 2 and is_classifier(self) and options.get("label_smoothing") is None:
            options["label_smoothing"] = 0.0
        new.settings_ = settings.choose(options, shape, is_classifier(self), data.ramped)
        known = (y, weights if len(weights) else None) if targets is None else (targets, None)
        outputs = new._learn_targets(*known)
        new.program_, new.trials_ = new._fit_program(data, outputs), []
        new.engine_ = new.program_.engine(self.engine).name
        seed = int(check_random_state(self.random_state).randint(2**31))
        scales = new.table_.rates(len(rows)) if data.ramped else settings.input_scales(X, rows)
        data = new._usable(data, new._start(data, scales, (outputs, seed)))
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        options = self.get_params(deep=False)
        self.__dict__.update({k: v for k, v in vars(new).items() if k not in options})
        return data

    @property
    def _n_outputs(self) -> int:
        return self.program_.sizes(self.params_)[1]

    def _start(
        self, data: Data, scales: np.ndarray, begun: tuple[int, int] | None = None
    ) -> Params:
        """Take new initial parameters, for inputs that learn at the rates `scales`.

        `begun` has the number of outputs and the seed, which otherwise stay as they are.
        """
        scales = scales.astype(data.X.dtype)
        outputs, seed = begun or (self._n_outputs, self._state.seed)
        params = self.program_.init(len(scales), outputs, seed)
        if (first := self.program_.layers()[0][0] + "B") in params:
            params[first] *= scales / 2 if data.ramped else scales
        self._adopt(State.begin(seed, params, scales))
        return params

    def _adopt(self, state: State) -> State:
        self._state, self.params_, self.history_ = state, state.params, state.history
        return state

    def _task(self, data: Data, chosen: dict[str, Any]) -> Task:
        tol = self._inner_tol(chosen["tol"]) or self._training_tol
        engine, loss = self.program_.engine(self.engine_), self._loss(data.y, data.weights, chosen)
        return Task(engine, data.X, loss, chosen, float(tol), data.regions)

    def _validation(
        self, data: Data, rows: np.ndarray, epochs: int, calibrates: bool
    ) -> Validation:
        held = data.take(rows)
        loss, weights = self._loss(held.y, held.weights, self.settings_), held.weights

        def score() -> tuple[float, float]:
            outputs = self._held_outputs(held)
            found = self._score_outputs(outputs, held.y, weights if len(weights) else None)
            return mean_loss(loss, outputs), float(found)

        def finish() -> None:
            if calibrates:
                self._calibrate(held)

        return Validation(rows, epochs, score, finish)
