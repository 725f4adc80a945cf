"""What the classifier and the regressor share: fitting, solving and model files."""

import copy
from numbers import Number
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_non_negative, validate_data

from pyoptprog import storage
from pyoptprog.data.matrices import Averaged
from pyoptprog.engines.arrays import INPUT_CHECKS, Inputs, is_ready, under
from pyoptprog.engines.julia import mean_loss
from pyoptprog.engines.losses import Loss
from pyoptprog.engines.solution import Solution, warn_unconverged
from pyoptprog.estimators import settings
from pyoptprog.estimators.checkpoints import Checkpoint
from pyoptprog.estimators.epochs import run_epochs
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


class ProgramEstimator(BaseEstimator):
    """A subclass says how targets become a loss, and how outputs become predictions."""

    program: Program | None
    tol: float | None
    engine: str
    verbose: bool
    random_state: Any

    table_: Any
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

    def _check_targets(self, y: np.ndarray) -> None:
        """Warn of training targets that the program cannot reach."""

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
        return self._fit(*self._begin(X, y, sample_weight), checkpoint)

    def _fit(
        self,
        X: Inputs,
        y: np.ndarray,
        weights: np.ndarray,
        rows: np.ndarray,
        checkpoint: storage.StrPath | None,
    ) -> Self:
        """Train the model that `_begin` has started, on what that returned."""
        task = self._task(X, y, weights, self.settings_)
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
            validate = self._validator(X[held], y[held], weights[held] if len(weights) else weights)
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
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, targets: Any = None) -> Self:
        if self.__sklearn_is_fitted__():
            X, y, weights, rows = self._check_data(self._encode(X), y, sample_weight, reset=False)
            X = X.astype(self._state.input_scales.dtype, copy=False)
            weights = weights.astype(X.dtype)
            # Julia updates these in place, and the user may have replaced them since.
            checked = self.program_.check_params(self.params_, X.shape[1], X.dtype)
            self._state.params = {name: array.copy("F") for name, array in checked.items()}
            self._adopt(self._state)
        else:
            X, y, weights, rows = self._begin(X, y, sample_weight, targets)
        given = {name: value for name, value in self._options().items() if value is not None}
        one_epoch = {"epochs": len(self.history_) + 1, "schedule": "constant", "patience": None}
        chosen = settings.choose(self.settings_ | given, len(y), X.shape[1], is_classifier(self))
        run_epochs(self._task(X, y, weights, chosen | one_epoch), self._state, rows)
        return self

    def _options(self) -> settings.Settings:
        options = self.get_params(deep=False)
        fixed = {"optimizer": "adam", "tol": None}
        return fixed | {name: options[name] for name in _TRAINING_OPTIONS if name in options}

    def _check_data(
        self, X: Any, y: Any, sample_weight: Any, *, reset: bool
    ) -> tuple[Inputs, np.ndarray, np.ndarray, np.ndarray]:
        """`X`, `y`, weights of mean 1 (or none), and the rows that carry any weight."""
        regressing = not is_classifier(self)
        X, y = validate_data(
            self, X, y, reset=reset, multi_output=regressing, y_numeric=regressing, **INPUT_CHECKS
        )
        if sample_weight is None:
            return X, y, np.zeros(0, X.dtype), np.arange(X.shape[0])
        weights = _check_weights(sample_weight, X.shape[0])
        rows = np.flatnonzero(weights)
        if not len(rows):
            raise ValueError("every sample weight is zero: at least one must be above zero")
        weights = weights / weights.max()
        return X, y, (weights / weights[rows].mean()).astype(X.dtype), rows

    def _begin(
        self, X: Any, y: Any, sample_weight: Any, targets: Any = None
    ) -> tuple[Inputs, np.ndarray, np.ndarray, np.ndarray]:
        """Check everything and start a new model. A refusal leaves an earlier fit as it was."""
        new = clone(self)
        X, y, weights, rows = new._check_data(X, y, sample_weight, reset=True)
        new.settings_ = settings.choose(self._options(), len(rows), X.shape[1], is_classifier(self))
        known = (y, weights if len(weights) else None) if targets is None else (targets, None)
        n_outputs = new._learn_targets(*known)
        new.program_ = program = new._unfitted_program()
        new.engine_ = program.engine(self.engine).name
        seed = int(check_random_state(self.random_state).randint(2**31))
        params = program.init(X.shape[1], n_outputs, seed)
        new._check_targets(y[rows])
        scales = settings.input_scales(X, rows)
        if (first := program.layers()[0][0] + "B") in params:
            params[first] *= scales
        new._adopt(State.begin(seed, params, scales))
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        options = self.get_params(deep=False)
        self.__dict__.update({k: v for k, v in vars(new).items() if k not in options})
        return X, y, weights, rows

    def _adopt(self, state: State) -> State:
        self._state, self.params_, self.history_ = state, state.params, state.history
        return state

    def _task(self, X: Inputs, y: np.ndarray, weights: np.ndarray, chosen: dict[str, Any]) -> Task:
        tol = self._inner_tol(chosen["tol"]) or self._training_tol
        engine = self.program_.engine(self.engine_)
        return Task(engine, X, self._loss(y, weights, chosen), chosen, float(tol))

    def _validator(self, X: Inputs, y: np.ndarray, weights: np.ndarray) -> Any:
        loss = self._loss(y, weights, self.settings_)

        def validate() -> tuple[float, float]:
            outputs, _ = self.program_.outputs(self.params_, X, self._inner_tol(self.tol))
            score = self._score_outputs(outputs, y, weights if len(weights) else None)
            return mean_loss(loss, outputs), float(score)

        return validate

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "params_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _encode(self, X: Any, *, expand: bool = True) -> Any:
        table = getattr(self, "table_", None)
        if table is not None and hasattr(X, "columns"):
            X = table._transform(X, dense=False)
        return X.expand() if expand and isinstance(X, Averaged) else X

    def _inputs(self, X: Any) -> Inputs:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")
        X = self._encode(X)
        named = hasattr(self, "feature_names_in_")
        if not named and is_ready(X) and X.shape[1] == self.n_features_in_:
            return X
        return validate_data(self, X, reset=False, **INPUT_CHECKS)

    def _outputs(self, X: Any) -> np.ndarray:
        model, X = fold(self, self._encode(X, expand=False))
        X = model._inputs(X)
        outputs, unconverged = self.program_.outputs(model.params_, X, self._inner_tol(self.tol))
        warn_unconverged(unconverged, len(outputs), stacklevel=4)
        return outputs

    def solve(self, X: Any, *, tol: float | None = None, max_iter: int | None = None) -> Solution:
        """The fitted program's `Solution` for each row of `X`."""
        X, tol = self._inputs(X), self._inner_tol(self.tol if tol is None else tol)
        return self.program_.solve(self.params_, X, tol=tol, max_iter=max_iter)

    def save(self, path: storage.StrPath) -> None:
        """Write the fitted model to `path`, atomically. `pyoptprog.load` opens it."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")
        storage.write(path, *self._stored())

    def _stored(self) -> tuple[str, dict[str, Any], storage.Arrays]:
        """The kind, the header and the arrays of this model's file."""
        options = self.get_params(deep=False)
        if options.get("program") is not None:
            options["program"] = describe(options["program"])
        if not isinstance(self.random_state, int | np.integer):
            options["random_state"] = None
        targets, arrays = self._describe_targets()
        table = getattr(self, "table_", None)
        header = {
            "options": options,
            "program": describe(self.program_),
            "settings": self.settings_,
            "engine": self.engine_,
            "seed": self._state.seed,
            "history": self.history_,
            "feature_names": getattr(self, "feature_names_in_", None),
            "table": None if table is None else table.to_json(),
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
        if model._restore_targets(header, arrays) != program.sizes(params)[1]:
            raise ValueError("its targets do not match its outputs")
        model.program_, model.engine_, model.n_features_in_ = program, header["engine"], len(scales)
        model.settings_ = dict(header["settings"])
        state = State.begin(int(header["seed"]), params, scales)
        state.history = list(header["history"])
        model._adopt(state)
        if header["feature_names"] is not None:
            model.feature_names_in_ = np.array(header["feature_names"], object)
        if header["table"] is not None:
            from pyoptprog.data.encoding import TableEncoding

            model.table_ = TableEncoding.from_json(header["table"])
        return model


def _check_weights(given: Any, rows: int) -> np.ndarray:
    """A weight for each row. One number stands for all of them."""
    given = np.full(rows, given) if isinstance(given, Number) else given
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, and X needs {(rows,)}")
    check_non_negative(weights, "`sample_weight`")
    return weights


def fold(model: Any, X: Any) -> tuple[Any, Any]:
    """A model and inputs with the same outputs, and no average left if the program allows it."""
    if not isinstance(X, Averaged):
        return model, X
    prefix, first = model.program_.layers()[0]
    if not first.native:
        return model, X
    # A native program sees its inputs only as B x, so an average is one more column of B.
    folded, B = copy.copy(model), model.params_[f"{prefix}B"]
    folded.params_ = model.params_ | {f"{prefix}B": (X.basis @ B.T).T}
    folded.n_features_in_ = X.entries.shape[1]
    return folded, X.entries
