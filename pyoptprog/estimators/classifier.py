"""Classification: a program's outputs are the logits of the classes."""

import math
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, softmax
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, check_consistent_length
from sklearn.utils.multiclass import check_classification_targets

from pyoptprog import storage
from pyoptprog.constraints.rules import stated
from pyoptprog.engines.arrays import Params
from pyoptprog.engines.julia import mean_loss
from pyoptprog.engines.losses import BinaryCrossEntropy, CrossEntropy, Loss
from pyoptprog.estimators.base import ProgramEstimator
from pyoptprog.estimators.inputs import Data, float_targets, has_columns
from pyoptprog.names import check_row_order, select_targets
from pyoptprog.programs import limits
from pyoptprog.programs.base import Program

_LEAST_TO_CALIBRATE = 200


class ProgramClassifier(ClassifierMixin, ProgramEstimator):
    """A classifier whose logits are the solution of `program`, trained on cross-entropy.

    `y` has a class for each row, or is an indicator matrix of several labels, with NaN where one is
    not known. An option left at None is chosen from the data; `settings_` has the values used.

    Parameters
    ----------
    program : by default `TermSum(500, "q", quadratic_rows=100)`, or a smaller one for a raw table.
    epochs, batch_size, learning_rate : of Adam.
    schedule : "cosine" lowers the learning rate to zero over the epochs; "constant" keeps it.
    optimizer : "adam", or "line_search" for the thesis's full-batch gradient descent.
    weight_decay : decoupled decay of the matrices among the parameters.
    dropout : the share of inputs set to zero in each training row.
    label_smoothing : the share of each label's probability that is spread over all classes.
    validation_fraction : the share of rows held out, and scored after each epoch.
    patience : stop after this many epochs with no better validation loss, and keep the best.
    calibrate : divide the logits by a temperature that held-out rows choose, in `predict_proba`.
    tol : the solver's tolerance. By default it is 1e-2 in training, and in prediction 1e-3 for
        float32 and 1e-8 otherwise.
    engine : "native", "flux", or "auto" for the native kernels wherever they exist.
    encode : take a raw table, with text, dates and empty cells, and encode it as the command line
        does. `table_` then holds the encoding.
    verbose : show a progress bar on standard error.
    random_state : a seed repeats a run.

    Attributes
    ----------
    params_ : the program's parameters. The logits are `program.solve(params_, X).y`.
    history_, trials_ : a dict for each epoch, and for each trial fit on a raw table.
    temperature_ : what the logits are divided by.
    classes_, settings_, program_, engine_ : the labels, and what was used to train.
    """

    calibrate = True
    temperature_ = 1.0
    _several = False
    _training_tol = 1e-2

    def __init__(
        self,
        program: Program | None = None,
        *,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        schedule: str = "cosine",
        optimizer: str = "adam",
        weight_decay: float | None = None,
        dropout: float | None = None,
        label_smoothing: float | None = None,
        validation_fraction: float = 0.0,
        patience: int | None = None,
        calibrate: bool = True,
        tol: float | None = None,
        engine: str = "auto",
        encode: bool = False,
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        self.program = program
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.optimizer = optimizer
        self.weight_decay = weight_decay
        self.dropout = dropout
        self.label_smoothing = label_smoothing
        self.validation_fraction = validation_fraction
        self.patience = patience
        self.calibrate = calibrate
        self.tol = tol
        self.engine = engine
        self.encode = encode
        self.verbose = verbose
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One more pass over these rows, at a constant rate. The first call needs `classes`."""
        if has_columns(y):
            return self._partial_fit(X, y, sample_weight)
        if classes is None and not self.__sklearn_is_fitted__():
            raise ValueError("classes must be passed on the first call to partial_fit")
        if classes is not None:
            classes = np.unique(classes)
            if self.__sklearn_is_fitted__() and not np.array_equal(classes, self.classes_):
                raise ValueError(f"classes is {classes}, but the model has {self.classes_}")
        return self._partial_fit(X, y, sample_weight, classes)

    def predict(self, X: Any) -> np.ndarray:
        """The most likely class of each row, or for several labels an indicator matrix."""
        return self._decisions(self._outputs(X)[0])

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`, for each row."""
        return self._chances(self._outputs(X)[0])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. With several labels, a row counts if all of its known ones are right.

        A row with no known label is left out.
        """
        check_row_order(X=X, y=y, sample_weight=sample_weight)
        outputs = self._outputs(X)[0]
        return self._score_outputs(outputs, select_targets(y, self._target_names), sample_weight)

    def _decisions(self, outputs: np.ndarray) -> np.ndarray:
        return (outputs > 0).astype(int) if self._several else self.classes_[outputs.argmax(axis=1)]

    def _tempered(self, outputs: np.ndarray) -> np.ndarray:
        return outputs / self.temperature_

    def _chances(self, outputs: np.ndarray) -> np.ndarray:
        logits = self._tempered(outputs)
        return expit(logits) if self._several else softmax(logits, axis=1)

    def _calibrates(self) -> bool:
        if not isinstance(self.calibrate, bool | np.bool_):
            raise ValueError(f"calibrate must be True or False, not {self.calibrate!r}")
        return bool(self.calibrate)

    def _calibration_rows(self, data: Data) -> np.ndarray:
        rows = data.rows
        if not self._several:
            # The only row of a class must train from the start.
            _, places, counts = np.unique(data.y[rows], return_inverse=True, return_counts=True)
            rows = rows[counts[places] > 1]
        if len(rows) < _LEAST_TO_CALIBRATE:
            return rows[:0]
        held = self._hold_out(data._replace(rows=rows), min(len(rows) // 10, 2000))
        if self._several:
            return held
        # So must a class whose rows are all copies of one.
        return held[np.isin(data.y[held], data.y[np.setdiff1d(rows, held)])]

    def _calibrate(self, held: Data) -> None:
        logits = self._held_outputs(held)
        if not np.isfinite(logits).all():
            return
        loss = self._loss(held.y, held.weights, {"label_smoothing": 0})

        def cost(log: float) -> float:
            # The prior keeps a few rows, or rows without a mistake, from choosing an extreme.
            return held.y.size * mean_loss(loss, logits * math.exp(-log)) + 2 * log**2

        found = minimize_scalar(cost, bounds=(-3, 3), options={"xatol": 1e-3})
        self.temperature_ = math.exp(found.x)

    def _calibration(self) -> dict[str, Any]:
        return {"temperature": self.temperature_}

    def _recalibrate(self, stored: dict[str, Any]) -> None:
        self.temperature_ = float(stored.get("temperature", self.temperature_))
        limits.check_number("temperature", self.temperature_)

    def _unfitted_program(self, table: bool = False, outputs: int = 1) -> Program:
        program = super()._unfitted_program(table, outputs)
        if stated(getattr(program.layers()[-1][1], "constraints", None)):
            raise ValueError(
                "a classifier takes no constraints, since they would bind its logits: "
                "use ProgramRegressor"
            )
        return program

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray | None) -> int:
        self._calibrates()
        self._several, self.temperature_ = y.ndim == 2, 1.0
        if not self._several:
            check_classification_targets(y)
        self.classes_ = np.arange(y.shape[1]) if self._several else np.unique(y)
        return len(self.classes_)

    def _usable(self, data: Data, params: Params) -> Data:
        self._check_labels(data.y)
        return data

    def _check_labels(self, y: np.ndarray) -> None:
        count = len(self.classes_) if self._several else 1
        if (given := y.shape[1] if y.ndim == 2 else 1) != count:
            raise ValueError(f"y has {given} columns, and the model has {count}")
        if self._several and len(wrong := y[(y != 0) & (y != 1) & ~np.isnan(y)]):
            raise ValueError(
                f"several labels are an indicator matrix, of 0 and 1, and y has {wrong[0]:g}: "
                "fit a model to each column that has more classes"
            )

    def _loss(self, y: np.ndarray, weights: np.ndarray, chosen: dict[str, Any]) -> Loss:
        smoothing = float(chosen["label_smoothing"])
        if self._several:
            targets = y * (1 - smoothing) + smoothing / 2
            return BinaryCrossEntropy(np.ascontiguousarray(targets, weights.dtype), weights)
        if not (known := np.isin(y, self.classes_)).all():
            raise ValueError(f"y has the label {y[~known][0]!r}, which is not among the classes")
        labels = np.searchsorted(self.classes_, y).astype(np.int64)
        return CrossEntropy(labels, len(self.classes_), smoothing, weights)

    def _score_outputs(self, outputs: np.ndarray, y: np.ndarray, weights: Any) -> float:
        if not self._several:
            return accuracy_score(y, self._decisions(outputs), sample_weight=weights)
        self._check_labels(y := float_targets(y))
        check_consistent_length(outputs, y, weights)
        unknown = np.isnan(y)
        scored = ~unknown.all(axis=1)
        if not scored.any():
            return math.nan
        right = (((outputs > 0) == y) | unknown).all(axis=1)
        weights = None if weights is None else np.asarray(weights, float)[scored]
        return float(np.average(right[scored], weights=weights))

    def _cotangent(self, outputs: np.ndarray, k: int) -> np.ndarray:
        chances, own = self._chances(outputs), np.arange(len(self.classes_)) == k
        others = own * chances if self._several else chances
        return self._tempered(chances[:, k, None] * (own - others))

    def _validation_rows(self, y: np.ndarray, rows: np.ndarray, size: int, seed: int) -> np.ndarray:
        if self._several:
            return super()._validation_rows(y, rows, size, seed)
        # Evenly spaced rows of a list sorted by class are stratified, however rare a class is.
        shuffled = np.random.default_rng(seed).permutation(rows)
        by_class = shuffled[np.argsort(y[shuffled], kind="stable")]
        return by_class[((np.arange(size) + 0.5) * len(rows) / size).astype(int)]

    def _describe_targets(self) -> tuple[dict[str, Any], storage.Arrays]:
        header: dict[str, Any] = {"several_labels": self._several}
        if self.classes_.dtype == object:
            return header | {"classes": self.classes_.tolist()}, {}
        return header, {"classes": self.classes_}

    def _restore_targets(self, header: dict[str, Any], arrays: storage.Arrays) -> int:
        self._several = bool(header.get("several_labels"))
        stored = "classes" in arrays
        self.classes_ = arrays["classes"] if stored else np.array(header["classes"], object)
        return len(self.classes_)
