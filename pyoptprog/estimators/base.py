"""What the classifier and the regressor share: fitting, solving, model files and pickles."""

from dataclasses import KW_ONLY, dataclass, field, replace
from operator import attrgetter
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state

from pyoptprog import storage
from pyoptprog.constraints.compiled import Regions
from pyoptprog.data.samples import Samples
from pyoptprog.engines.arrays import Inputs, Params, under
from pyoptprog.engines.numpy.engine import NumpyEngine, check_families
from pyoptprog.engines.solution import Failures, Solution
from pyoptprog.estimators import inputs
from pyoptprog.estimators.sensitivity import sensitivities
from pyoptprog.estimators.similar_rows import SizeRange, resized
from pyoptprog.names import column_names, locate
from pyoptprog.programs.base import Program
from pyoptprog.programs.description import build, describe
from pyoptprog.training.checkpoints import Checkpoint, ModelFile
from pyoptprog.training.defaults import default_program
from pyoptprog.training.factors import fold_basis
from pyoptprog.training.losses import LOSSES, Loss
from pyoptprog.training.model import HeldOut, Model, State
from pyoptprog.training.options import Options, check_options, without_none
from pyoptprog.training.trainer import Trainer
from pyoptprog.training.training_set import TrainingSet

# What `inputs.py` keeps of the columns. A pickle holds it in the form of a model file's header.
_COLUMNS = (
    "table_",
    "n_features_in_",
    "feature_names_in_",
    "monotonic_cst_",
    "_raw_names",
    "_names_of_targets",
)


def fitted_attribute(path: str) -> Any:
    """A property for what an estimator keeps at the dotted `path`, such as "model_.program"."""
    owner, _, name = path.rpartition(".")
    get_owner = attrgetter(owner)
    return property(attrgetter(path), lambda self, value: setattr(get_owner(self), name, value))


@dataclass(repr=False, eq=False)
class ProgramEstimator(BaseEstimator):
    """Reads the user's data for a `Trainer`, and keeps the `Model` that it trains as `model_`.

    The fields are the constructor's options, which `ProgramClassifier` describes. A subclass
    chooses the loss.
    """

    program: Program | None = None
    _: KW_ONLY
    monotonic_cst: Any = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    schedule: str = "cosine"
    optimizer: str = "adam"
    weight_decay: float | None = None
    dropout: float | None = None
    validation_fraction: float = 0.0
    patience: int | None = None
    tol: float | None = None
    calibrate: bool = True
    engine: str = "auto"
    encode: bool = False
    ramps: bool = True
    trials: bool = True
    group_copies: bool = True
    verbose: bool = False
    random_state: Any = None

    model_: Model = field(init=False)
    monotonic_cst_: dict[str, int] = field(init=False)
    program_ = fitted_attribute("model_.program")
    loss_ = fitted_attribute("model_.loss")
    engine_ = fitted_attribute("model_.engine")
    settings_ = fitted_attribute("model_.settings")
    trials_ = fitted_attribute("model_.trials")
    params_ = fitted_attribute("model_.state.params")
    history_ = fitted_attribute("model_.state.history")

    _solves_with = "auto"
    """The engine of predictions. `load` may set it, and a copy keeps it, but no file does."""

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
        stored = {} if checkpoint is None else storage.read_checkpoint(checkpoint)[0]
        trainer = self.begin_fit(X, y, sample_weight, resumed=stored)
        return self.finish_fit(trainer, checkpoint)

    def begin_fit(
        self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None, resumed: Any = None
    ) -> Trainer:
        """The first half of `fit`: check everything, and take a new, untrained model.

        A refusal leaves an earlier fit as it was. `classes` are learned from the data unless they
        are given. So is what the header of a `resumed` checkpoint says of the columns.
        """
        self._require_julia("training")
        arguments = self.get_params(deep=False)
        options = check_options(arguments)
        # Reading the data sets attributes, so a clone does that until nothing can be refused.
        new = clone(self)
        encoding = resumed.get("table") if resumed else None
        data = inputs.read_training_data(new, X, y, sample_weight, reset=True, encoding=encoding)
        loss = new._new_loss(data.y if classes is None else classes, data.weights)
        program = new._new_program(data.source, loss)
        data = new._with_regions(data, program, loss)
        seed = int(check_random_state(self.random_state).randint(2**31))
        trainer = new._new_trainer(data, program, loss, options, seed, resumed)

        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        learned = {name: value for name, value in vars(new).items() if name not in arguments}
        self.__dict__.update(learned, model_=trainer.model)
        return trainer

    def finish_fit(self, trainer: Trainer, checkpoint: storage.StrPath | None = None) -> Self:
        """The second half of `fit`: run the `trainer` that `begin_fit` returned."""
        file = None if checkpoint is None else Checkpoint(checkpoint, self._file)
        trainer.fit(file, self.verbose)
        self._after_training(trainer.data)
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any = None) -> Self:
        if self.__sklearn_is_fitted__():
            self._require_julia("training")
            data = inputs.read_training_data(self, X, y, sample_weight, reset=False)
            data = self._with_regions(data, self.program_, self.loss_)
            # An option that is None keeps the value that was chosen for it.
            options = check_options(self.settings_ | without_none(self.get_params(deep=False)))
            trainer = Trainer.continuing(self.model_, data, options)
        else:
            trainer = self.begin_fit(X, y, sample_weight, classes)
        trainer.fit_one_epoch()
        self._after_training(trainer.data)
        return self

    def _new_loss(self, y: np.ndarray, weights: np.ndarray) -> Loss:
        """The loss of a new model for these targets."""
        raise NotImplementedError

    def _new_program(self, samples: Samples, loss: Loss) -> Program:
        """The program of a new model: a checked copy of the user's, or the default one."""
        if (program := self._given_program()) is not None:
            return clone(program)
        return default_program(samples.ramps, loss.n_outputs, bool(self.monotonic_cst_))

    def _new_trainer(
        self,
        data: TrainingSet,
        program: Program,
        loss: Any,
        options: Options,
        seed: int,
        resumed: Any,
    ) -> Trainer:
        return Trainer.start(data, program, loss, options, seed)

    def _given_program(self) -> Program | None:
        if self.program is not None:
            if not isinstance(self.program, Program):
                raise ValueError(f"program must be a program such as TermSum, not {self.program!r}")
            self.program.check()
        return self.program

    def _regions(
        self, program: Program, loss: Any, samples: Samples, known: Any = None
    ) -> Regions | None:
        """The feasible region of each sample, if there are constraints or `known` outputs."""
        return None

    def _bounds_of(self, samples: Samples, known: Any = None) -> Regions | None:
        """The samples' regions, if it is not the program that holds predictions to them."""
        return None

    def _with_regions(self, data: TrainingSet, program: Program, loss: Loss) -> TrainingSet:
        regions = self._regions(program, loss, data.source)
        return replace(data, regions=regions, bounds=self._bounds_of(data.source))

    def _after_training(self, data: TrainingSet) -> None:
        """Learn whatever the estimator keeps besides its model."""

    def solve(self, X: Any, *, tol: float | None = None, max_iter: int | None = None) -> Solution:
        """The fitted program's `Solution` for each row of `X`."""
        samples = self._samples(X)
        solution = self._solve(self.params_, samples, None, tol, max_iter)
        Failures.of(solution).warn()
        return solution

    def solve_quietly(self, X: Any, known: Any = None) -> Solution:
        """The `Solution` behind the predictions, for a caller that reports failures itself."""
        samples = self._samples(X)
        params, samples = self._folded(samples)
        return self._solve(params, samples, known, None, None)

    def sensitivity(self, X: Any) -> np.ndarray:
        """The derivative of each prediction in each column of `X`: `(rows, outputs, columns)`.

        It is that of a regressor's `predict`, or of a classifier's `predict_proba`, in your units
        and through the encoding and the constraints. A date counts in days. Text, an empty cell, a
        column that the model does not read and an infeasible sample have NaN.
        """
        self._require_julia("sensitivity")
        samples = self._samples(X)
        matrix, regions = self._matrix_and_regions(samples)
        bounds, ranges = self._bounds_of(samples), self._ranges()
        found = sensitivities(self.model_, samples, matrix, regions, bounds, ranges)
        given = column_names(X)
        if samples.encoding is not None or given is None or not hasattr(self, "feature_names_in_"):
            return found
        # The columns were taken by name, and their derivatives go back to where `X` has them.
        arranged = np.full((*found.shape[:2], len(given)), np.nan)
        arranged[..., locate(self.feature_names_in_, given)] = found
        return arranged

    def program_inputs(self, X: Any, known: Any = None) -> tuple[Inputs, Regions | None]:
        """What `program_` is solved on: the matrix for `X`, and the samples' feasible regions."""
        return self._matrix_and_regions(self._samples(X), known)

    def _matrix_and_regions(
        self, samples: Samples, known: Any = None
    ) -> tuple[Inputs, Regions | None]:
        matrix = samples.matrix()
        regions = self._regions(self.program_, self.loss_, samples, known)
        if regions is not None or self.monotonic_cst_:
            # Predictions should meet their constraints, and keep their order, in float64.
            matrix = matrix.astype(float, copy=False)
        return matrix, regions

    def _samples(self, X: Any) -> Samples:
        self._require_fit()
        samples = inputs.read_inputs(self, X)
        if samples.original or not (ranges := self._ranges()):
            return samples
        regions = self._regions(self.program_, self.loss_, samples)
        assert regions is not None
        return resized(samples, regions, ranges)

    def _folded(self, samples: Samples) -> tuple[Params, Samples]:
        params, X = fold_basis(self.program_, self.params_, samples.X)
        return params, samples if X is samples.X else replace(samples, X=X)

    def _ranges(self) -> list[SizeRange]:
        """Those of a regressor that learned shares, which keeps them as plain lists."""
        return [SizeRange(*each) for each in getattr(self, "_size_ranges", ())]

    def _solver_tol(self, tol: float | None, regions: Regions | None) -> float | None:
        """The user's tolerance, or `tol` in its place, in the units of the program's outputs."""
        tol = self.loss_.solver_tol(self.tol if tol is None else tol)
        return tol / np.max(regions.target_units()) if tol and regions else tol

    def _outputs(self, X: Any) -> tuple[np.ndarray, Regions | None]:
        """Only the program's outputs, which take less memory than a `Solution`, and the regions."""
        samples = self._samples(X)
        params, samples = self._folded(samples)
        matrix, regions = self._matrix_and_regions(samples)
        outputs, failures = self.program_.outputs(
            params, matrix, regions, self._solver_tol(None, regions), engine=self._solves_with
        )
        failures.warn(stacklevel=4)
        return outputs, regions

    def _solve(
        self, params: Params, samples: Samples, known: Any, tol: float | None, max_iter: int | None
    ) -> Solution:
        matrix, regions = self._matrix_and_regions(samples, known)
        params = self.program_.check_params(params, matrix.shape[1], matrix.dtype)
        tol = self._solver_tol(tol, regions)
        return self.program_.solve_checked(
            params, matrix, regions, tol, max_iter, engine=self._solves_with
        )

    def save(self, path: storage.StrPath) -> None:
        """Write the fitted model to `path`, atomically. `pyoptprog.load` opens it."""
        self._require_fit()
        storage.write(path, *self._file())

    def _file(self) -> ModelFile:
        options = self.get_params(deep=False)
        if not isinstance(self.random_state, int | np.integer):
            # A file cannot hold a generator.
            options["random_state"] = None
        if options.get("program") is not None:
            options["program"] = describe(options["program"])
        if hasattr(self.monotonic_cst, "items"):
            # JSON would turn a position into text.
            options["monotonic_cst"] = {"pairs": list(self.monotonic_cst.items())}
        for name in options.keys() & {"monotonic_cst", "quantile"}:
            # These may be any sequence, such as a series.
            options[name] = np.asarray(options[name]).tolist()
        header, arrays = self.model_.to_stored()
        header |= {"options": options, "program": describe(self.program_)}
        return type(self).__name__, header | inputs.describe_columns(self), arrays

    def _restore(
        self, program: Program, state: State, header: dict[str, Any], arrays: storage.Arrays
    ) -> None:
        """Take the model and the columns that a file or a pickle describes."""
        loss = LOSSES[header["loss"]].from_stored(header, arrays)
        settings, trials = dict(header["settings"]), list(header["trials"])
        held_out = HeldOut.from_stored(arrays)
        self.model_ = Model(program, loss, header["engine"], settings, state, trials, held_out)
        inputs.restore_columns(self, header, len(state.input_scales))

    @classmethod
    def from_stored(
        cls,
        header: dict[str, Any],
        arrays: storage.Arrays,
        *,
        allow_code: bool,
        on_numpy: bool = False,
    ) -> Self:
        """The estimator that a model file holds. `pyoptprog.load` reads the file and calls this."""
        options = dict(header["options"])
        program = build(header["program"])
        if on_numpy:
            # This refuses a Flux model before its shapes are asked of Julia.
            check_families(type(layer) for _, layer in program.layers())
        if options.get("program") is not None:
            options["program"] = build(options["program"])
        if isinstance(options.get("monotonic_cst"), dict):
            options["monotonic_cst"] = dict(options["monotonic_cst"]["pairs"])
        for stored in (program, options.get("program") or program):
            if not (allow_code or all(layer.native for _, layer in stored.layers())):
                raise storage.UntrustedCodeError(
                    "this model holds Julia source, which runs when the model is used. If you "
                    "trust the file, open it with allow_code=True."
                )
        scales = arrays["input_scales"]
        if scales.dtype not in (np.float32, np.float64) or scales.ndim != 1:
            raise ValueError("its input scales are not a vector of floats")
        params = program.check_params(under("params/", arrays), len(scales), scales.dtype)
        state = State.begin(int(header["seed"]), params, scales)
        state.history = list(header["history"])
        estimator = cls(**options)
        estimator._restore(program, state, header, arrays)
        if estimator.loss_.n_outputs != program.sizes(params)[1]:
            raise ValueError("its targets do not match its outputs")
        if on_numpy:
            NumpyEngine(program.engine_layers(params))
            estimator._solves_with = "numpy"
        return estimator

    def __getstate__(self) -> dict[str, Any]:
        """A model file's state, with the optimizer's, so that `partial_fit` goes on unchanged.

        The options and the program stay objects, since they may be of the user's own classes.
        """
        learned = ("model_", "_solves_with", *_COLUMNS)
        attributes = {name: value for name, value in vars(self).items() if name not in learned}
        state = {"format_version": storage.FORMAT_VERSION, "attributes": attributes}
        if not self.__sklearn_is_fitted__():
            return state
        header, arrays = self.model_.to_stored()
        return state | {
            "program": self.program_,
            "header": header | inputs.describe_columns(self),
            "arrays": arrays | self.model_.state.to_arrays(),
            "on_numpy": self._solves_with == "numpy",
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = storage.migrate_estimator(state)
        self.__dict__.update(state["attributes"])
        if "program" in state:
            header, arrays = state["header"], state["arrays"]
            self._restore(state["program"], State.from_stored(header, arrays), header, arrays)
            self._solves_with = "numpy" if state["on_numpy"] else "auto"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        takes = tags.input_tags
        takes.allow_nan = takes.string = takes.categorical = bool(self.encode)
        takes.sparse = not self.encode
        return tags

    def _require_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")

    def _require_julia(self, action: str) -> None:
        if self._solves_with == "numpy":
            raise storage.UnsupportedError(
                f"{action} needs Julia, and this model was loaded with engine='numpy': "
                "load it again without that"
            )
