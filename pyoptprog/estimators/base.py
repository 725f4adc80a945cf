"""What the classifier and the regressor share: fitting, solving and model files."""

from typing import Any, Self

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import check_random_state

from pyoptprog import storage
from pyoptprog.constraints.regions import Regions
from pyoptprog.data.matrices import Encoded
from pyoptprog.engines.arrays import Inputs, Params, under
from pyoptprog.engines.julia import mean_loss
from pyoptprog.engines.losses import Loss
from pyoptprog.engines.solution import Failures, Solution
from pyoptprog.estimators import settings
from pyoptprog.estimators.checkpoints import Checkpoint
from pyoptprog.estimators.epochs import run_epochs
from pyoptprog.estimators.inputs import Data, Reader, fold
from pyoptprog.estimators.sensitivity import sensitivities
from pyoptprog.estimators.training import State, Task
from pyoptprog.programs.base import Program
from pyoptprog.programs.description import build, describe
from pyoptprog.programs.smooth import TermSum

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


class ProgramEstimator(Reader):
    """A subclass says how targets become a loss, and how outputs become predictions."""

    program: Program | None
    tol: float | None
    engine: str
    verbose: bool
    random_state: Any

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

    def _cotangent(self, outputs: np.ndarray, k: int) -> np.ndarray:
        """The gradient of each row's prediction `k` in the program's `outputs`."""
        raise NotImplementedError

    def _validation_rows(self, y: np.ndarray, rows: np.ndarray, size: int, seed: int) -> np.ndarray:
        return np.random.default_rng(seed).choice(rows, size, replace=False)

    def _describe_targets(self) -> tuple[dict[str, Any], storage.Arrays]:
        raise NotImplementedError

    def _restore_targets(self, header: dict[str, Any], arrays: storage.Arrays) -> int:
        raise NotImplementedError

    def _unfitted_program(self) -> Program:
        """A checked copy of the program, in the units in which it is trained."""
        if self.program is None:
            return TermSum(500, "q", quadratic_rows=100)
        if not isinstance(self.program, Program):
            raise ValueError(f"program must be a program such as TermSum, not {self.program!r}")
        self.program.check()
        program: Program = clone(self.program)
        return program

    def _fit_program(self, data: Data) -> Program:
        return self._unfitted_program()

    def _usable(self, data: Data, params: Params) -> Data:
        """`data` with its regions, and only the rows that can train."""
        return data

    def _learn_residuals(self, data: Data) -> None:
        """What is left to learn from `data` once the parameters have trained on it."""

    def _rows_to_solve(self, X: Any, known: Any = None) -> tuple[Inputs, Regions | None]:
        return self._inputs(X), None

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
        return self._fit(self._begin(X, y, sample_weight), checkpoint)

    def _fit(self, data: Data, checkpoint: storage.StrPath | None) -> Self:
        """Train the model that `_begin` has started, on what that returned."""
        X, y, rows, task = data.X, data.y, data.rows, self._task(data, self.settings_)
        state = self._state
        for (prefix, layer), n in zip(
            self.program_.layers(), self.program_.n_variables(self.params_), strict=True
        ):
            if layer.warm_starts and self.settings_["epochs"] > 1:
                state.starts[prefix] = np.zeros((X.shape[0], n), X.dtype)
        file = None if checkpoint is None else Checkpoint(checkpoint, task, self.random_state)
        if file:
            state = self._adopt(file.resume(state))

        validate = None
        if fraction := self.settings_["validation_fraction"]:
            if len(rows) < 2:
                raise ValueError("validation_fraction needs more than 1 sample")
            size = min(max(round(fraction * len(rows)), 1), len(rows) - 1)
            held = np.sort(self._validation_rows(y, rows, size, state.seed))
            rows = np.setdiff1d(rows, held)
            validate = self._validator(data, held)
        try:
            run_epochs(
                task,
                state,
                rows,
                validate=validate,
                after_epoch=(lambda: file.save(state, *self._stored())) if file else None,
                verbose=self.verbose,
            )
        finally:
            state.starts, state.best = {}, {}
        self._learn_residuals(data)
        return self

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
        rows, features = data.X.shape
        chosen = settings.choose(self.settings_ | given, rows, features, is_classifier(self))
        run_epochs(self._task(data, chosen | one_epoch), self._state, data.rows)
        self._learn_residuals(data)
        return self

    def _options(self) -> settings.Settings:
        options = self.get_params(deep=False)
        fixed = {"optimizer": "adam", "tol": None}
        return fixed | {name: options[name] for name in _TRAINING_OPTIONS if name in options}

    def _begin(self, X: Any, y: Any, sample_weight: Any, targets: Any = None) -> Data:
        """Check everything and start a new model. A refusal leaves an earlier fit as it was."""
        new = clone(self)
        data = new._check_data(X, y, sample_weight, reset=True)
        X, y, weights, rows = data.X, data.y, data.weights, data.rows
        new.settings_ = settings.choose(self._options(), len(rows), X.shape[1], is_classifier(self))
        known = (y, weights if len(weights) else None) if targets is None else (targets, None)
        n_outputs = new._learn_targets(*known)
        new.program_ = program = new._fit_program(data)
        new.engine_ = program.engine(self.engine).name
        seed = int(check_random_state(self.random_state).randint(2**31))
        params = program.init(X.shape[1], n_outputs, seed)
        scales = settings.input_scales(X, rows)
        if (first := program.layers()[0][0] + "B") in params:
            params[first] *= scales
        data = new._usable(data, params)
        new._adopt(State.begin(seed, params, scales))
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        options = self.get_params(deep=False)
        self.__dict__.update({k: v for k, v in vars(new).items() if k not in options})
        return data

    def _adopt(self, state: State) -> State:
        self._state, self.params_, self.history_ = state, state.params, state.history
        return state

    def _task(self, data: Data, chosen: dict[str, Any]) -> Task:
        tol = self._inner_tol(chosen["tol"]) or self._training_tol
        engine, loss = self.program_.engine(self.engine_), self._loss(data.y, data.weights, chosen)
        return Task(engine, data.X, loss, chosen, float(tol), data.regions)

    def _validator(self, data: Data, held: np.ndarray) -> Any:
        X, y, regions = data.X[held], data.y[held], data.regions and data.regions[held]
        weights = data.weights[held] if len(data.weights) else data.weights
        loss = self._loss(y, weights, self.settings_)

        def validate() -> tuple[float, float]:
            outputs, _ = self.program_.outputs(self.params_, X, regions, self._inner_tol(self.tol))
            score = self._score_outputs(outputs, y, weights if len(weights) else None)
            return mean_loss(loss, outputs), float(score)

        return validate

    def _outputs(self, X: Any) -> tuple[np.ndarray, Regions | None]:
        model, X = fold(self, self._encoded(X))
        (X, regions), tol = model._rows_to_solve(X), self._inner_tol(self.tol)
        outputs, failures = self.program_.outputs(model.params_, X, regions, tol)
        failures.warn(stacklevel=4)
        return outputs, regions

    def solve(self, X: Any, *, tol: float | None = None, max_iter: int | None = None) -> Solution:
        """The fitted program's `Solution` for each row of `X`."""
        solution = self._solve(X, None, tol, max_iter)
        Failures.of(solution).warn()
        return solution

    def _solve(
        self, X: Any, known: Any = None, tol: float | None = None, max_iter: int | None = None
    ) -> Solution:
        """`solve` without its warnings."""
        X, regions = self._rows_to_solve(X, known)
        params = self.program_.check_params(self.params_, X.shape[1], X.dtype)
        tol = self._inner_tol(self.tol if tol is None else tol)
        return self.program_.solve_checked(params, X, regions, tol, max_iter)

    def sensitivity(self, X: Any) -> np.ndarray:
        """The derivative of each prediction in each column of `X`: `(rows, outputs, columns)`.

        It is that of a regressor's `predict`, or of a classifier's `predict_proba`, in your units
        and through the encoding and the constraints. A date counts in days. Text, an empty cell, a
        column that the model does not read and an infeasible row have NaN.
        """
        self._require_fit()
        source = encoded if isinstance(encoded := self._encoded(X), Encoded) else None
        rows = self._rows_to_solve(encoded)
        return sensitivities(self.program_, self.params_, *rows, source, self._cotangent)

    def save(self, path: storage.StrPath) -> None:
        """Write the fitted model to `path`, atomically. `pyoptprog.load` opens it."""
        self._require_fit()
        storage.write(path, *self._stored())

    def _stored(self) -> tuple[str, dict[str, Any], storage.Arrays]:
        """The kind, the header and the arrays of this model's file."""
        options = self.get_params(deep=False)
        if options.get("program") is not None:
            options["program"] = describe(options["program"])
        if not isinstance(self.random_state, int | np.integer):
            options["random_state"] = None
        targets, arrays = self._describe_targets()
        header = {
            "options": options,
            "program": describe(self.program_),
            "settings": self.settings_,
            "engine": self.engine_,
            "seed": self._state.seed,
            "history": self.history_,
            **self._describe_columns(),
            **targets,
        }
        arrays |= {f"params/{name}": array for name, array in self.params_.items()}
        arrays["input_scales"] = self._state.input_scales
        return type(self).__name__, header, arrays

    @classmethod
    def _restore(cls, header: dict[str, Any], arrays: storage.Arrays, *, allow_code: bool) -> Self:
        options = dict(header["options"])
        program = build(header["program"])
        if options.get("program") is not None:
            options["program"] = build(options["program"])
        for stored in (program, options.get("program") or program):
            if not (allow_code or all(layer.native for _, layer in stored.layers())):
                raise storage.UntrustedCodeError(
                    "this model holds Julia source, which runs when the model is used. If you "
                    "trust the file, open it with allow_code=True."
                )
        model = cls(**options)
        scales = arrays["input_scales"]
        if scales.dtype not in (np.float32, np.float64) or scales.ndim != 1:
            raise ValueError("its input scales are not a vector of floats")
        params = program.check_params(under("params/", arrays), len(scales), scales.dtype)
        model.program_, model.engine_ = program, header["engine"]
        model._restore_columns(header, len(scales))
        if model._restore_targets(header, arrays) != program.sizes(params)[1]:
            raise ValueError("its targets do not match its outputs")
        model.settings_ = dict(header["settings"])
        state = State.begin(int(header["seed"]), params, scales)
        state.history = list(header["history"])
        model._adopt(state)
        return model
