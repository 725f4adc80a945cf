"""Classification: a program's outputs are the logits of the classes."""

from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets

from pyoptprog import storage
from pyoptprog.constraints.rules import stated
from pyoptprog.engines.losses import CrossEntropy, Loss
from pyoptprog.estimators.base import ProgramEstimator
from pyoptprog.programs.base import Program


class ProgramClassifier(ClassifierMixin, ProgramEstimator):
    """A classifier whose logits are the solution of `program`, trained on cross-entropy.

    An option left at None is chosen from the size of the data; `settings_` has the values used.

    Parameters
    ----------
    program : by default `TermSum(500, "q", quadratic_rows=100)`.
    epochs, batch_size, learning_rate : of Adam.
    schedule : "cosine" lowers the learning rate to zero over the epochs; "constant" keeps it.
    optimizer : "adam", or "line_search" for the thesis's full-batch gradient descent.
    weight_decay : decoupled decay of the matrices among the parameters.
    dropout : the share of inputs set to zero in each training row.
    label_smoothing : the share of each label's probability that is spread over all classes.
    validation_fraction : the share of rows held out, and scored after each epoch.
    patience : stop after this many epochs with no better validation loss, and keep the best.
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
    history_ : a dict for each epoch.
    classes_, settings_, program_, engine_ : the labels, and what was used to train.
    """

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
        self.tol = tol
        self.engine = engine
        self.encode = encode
        self.verbose = verbose
        self.random_state = random_state

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One more pass over these rows, at a constant rate. The first call needs `classes`."""
        if classes is None and not self.__sklearn_is_fitted__():
            raise ValueError("classes must be passed on the first call to partial_fit")
        if classes is not None:
            classes = np.unique(classes)
            if self.__sklearn_is_fitted__() and not np.array_equal(classes, self.classes_):
                raise ValueError(f"classes is {classes}, but the model has {self.classes_}")
        return self._partial_fit(X, y, sample_weight, classes)

    def predict(self, X: Any) -> np.ndarray:
        """The most likely class of each row."""
        best = self._outputs(X)[0].argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`, for each row."""
        return softmax(self._outputs(X)[0], axis=1)

    def _unfitted_program(self) -> Program:
        program = super()._unfitted_program()
        if stated(getattr(program.layers()[-1][1], "constraints", None)):
            raise ValueError(
                "a classifier takes no constraints, since they would bind its logits: "
                "use ProgramRegressor"
            )
        return program

    def _learn_targets(self, y: np.ndarray, weights: np.ndarray | None) -> int:
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        return len(self.classes_)

    def _loss(self, y: np.ndarray, weights: np.ndarray, chosen: dict[str, Any]) -> Loss:
        if not (known := np.isin(y, self.classes_)).all():
            raise ValueError(f"y has the label {y[~known][0]!r}, which is not among the classes")
        labels = np.searchsorted(self.classes_, y).astype(np.int64)
        smoothing = float(chosen["label_smoothing"])
        return CrossEntropy(labels, len(self.classes_), smoothing, weights)

    def _score_outputs(self, outputs: np.ndarray, y: np.ndarray, weights: Any) -> float:
        return accuracy_score(y, self.classes_[outputs.argmax(axis=1)], sample_weight=weights)

    def _cotangent(self, outputs: np.ndarray, k: int) -> np.ndarray:
        chances = softmax(outputs, axis=1)
        return chances[:, k, None] * ((np.arange(len(self.classes_)) == k) - chances)

    def _validation_rows(self, y: np.ndarray, rows: np.ndarray, size: int, seed: int) -> np.ndarray:
        # Evenly spaced rows of a list sorted by class are stratified, however rare a class is.
        shuffled = np.random.default_rng(seed).permutation(rows)
        by_class = shuffled[np.argsort(y[shuffled], kind="stable")]
        return by_class[((np.arange(size) + 0.5) * len(rows) / size).astype(int)]

    def _describe_targets(self) -> tuple[dict[str, Any], storage.Arrays]:
        if self.classes_.dtype == object:
            return {"classes": self.classes_.tolist()}, {}
        return {}, {"classes": self.classes_}

    def _restore_targets(self, header: dict[str, Any], arrays: storage.Arrays) -> int:
        stored = "classes" in arrays
        self.classes_ = arrays["classes"] if stored else np.array(header["classes"], object)
        return len(self.classes_)
