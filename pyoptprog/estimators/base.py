"""What the classifier and the regressor share once fitted: solving, and model files."""

from typing import Any, Self

import numpy as np

from pyoptprog import storage
from pyoptprog.constraints.regions import Regions
from pyoptprog.constraints.stated import join_ambiguous_lines
from pyoptprog.data.matrices import Encoded
from pyoptprog.engines.arrays import Inputs, under
from pyoptprog.engines.numpy import NumpyEngine
from pyoptprog.engines.solution import Failures, Solution
from pyoptprog.estimators.fitting import Learner
from pyoptprog.estimators.inputs import Data, fold
from pyoptprog.estimators.sensitivity import sensitivities
from pyoptprog.estimators.training import State
from pyoptprog.names import column_names, locate
from pyoptprog.programs.description import build, describe


class ProgramEstimator(Learner):
    """A subclass says how outputs become predictions."""

    _solves_with = "auto"
    """The engine of predictions. `load` may set it, and a copy keeps it, but no file does."""

    def _cotangent(self, outputs: np.ndarray, k: int) -> np.ndarray:
        """The gradient of each row's prediction `k` in the program's `outputs`."""
        raise NotImplementedError

    def _describe_targets(self) -> tuple[dict[str, Any], storage.Arrays]:
        raise NotImplementedError

    def _restore_targets(self, header: dict[str, Any], arrays: storage.Arrays) -> int:
        raise NotImplementedError

    def _rows_to_solve(self, X: Any, known: Any = None) -> tuple[Inputs, Regions | None]:
        return self._inputs(X), None

    def _outputs(self, X: Any) -> tuple[np.ndarray, Regions | None]:
        model, X = fold(self, self._encoded(X))
        (X, regions), tol = model._rows_to_solve(X), self._inner_tol(self.tol)
        outputs, failures = self.program_.outputs(
            model.params_, X, regions, tol, engine=self._solves_with
        )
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
        return self.program_.solve_checked(
            params, X, regions, tol, max_iter, engine=self._solves_with
        )

    def _require_julia(self, action: str) -> None:
        if self._solves_with == "numpy":
            raise storage.UnsupportedError(
                f"{action} needs Julia, and this model was loaded with engine='numpy': "
                "load it again without that"
            )

    def _check_data(self, *arguments: Any, **options: Any) -> Data:
        self._require_julia("training")
        return super()._check_data(*arguments, **options)

    def _begin(self, *arguments: Any, **options: Any) -> Data:
        self._require_julia("training")
        return super()._begin(*arguments, **options)

    def sensitivity(self, X: Any) -> np.ndarray:
        """The derivative of each prediction in each column of `X`: `(rows, outputs, columns)`.

        It is that of a regressor's `predict`, or of a classifier's `predict_proba`, in your units
        and through the encoding and the constraints. A date counts in days. Text, an empty cell, a
        column that the model does not read and an infeasible row have NaN.
        """
        self._require_fit()
        self._require_julia("sensitivity")
        source = encoded if isinstance(encoded := self._encoded(X), Encoded) else None
        rows = self._rows_to_solve(encoded)
        found = sensitivities(self.program_, self.params_, *rows, source, self._cotangent)
        given = column_names(X)
        if source is not None or given is None or not hasattr(self, "feature_names_in_"):
            return found
        # The columns were taken by name, and their derivatives go back to where `X` has them.
        arranged = np.full((*found.shape[:2], len(given)), np.nan)
        arranged[..., locate(self.feature_names_in_, given)] = found
        return arranged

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
            "trials": self.trials_,
            **self._calibration(),
            **self._describe_columns(),
            **targets,
        }
        arrays |= {f"params/{name}": array for name, array in self.params_.items()}
        arrays["input_scales"] = self._state.input_scales
        return type(self).__name__, header, arrays

    @classmethod
    def _restore(
        cls,
        header: dict[str, Any],
        arrays: storage.Arrays,
        *,
        allow_code: bool,
        on_numpy: bool = False,
    ) -> Self:
        options = dict(header["options"])
        program = build(join_ambiguous_lines(header["program"]))
        # This refuses a Flux model before its shapes are asked of Julia.
        engine = NumpyEngine(program) if on_numpy else None
        if options.get("program") is not None:
            options["program"] = build(join_ambiguous_lines(options["program"]))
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
        model._recalibrate(header)
        if model._restore_targets(header, arrays) != program.sizes(params)[1]:
            raise ValueError("its targets do not match its outputs")
        model.settings_, model.trials_ = dict(header["settings"]), list(header.get("trials", ()))
        state = State.begin(int(header["seed"]), params, scales)
        state.history = list(header["history"])
        model._adopt(state)
        if engine:
            engine.layers(params)
            model._solves_with = "numpy"
        return model
