"""Classification: a program's outputs are the logits of the classes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets

from pyoptprog.estimators import inputs
from pyoptprog.estimators.base import ProgramEstimator, fitted_attribute
from pyoptprog.names import check_row_order, select_targets
from pyoptprog.programs.base import Program
from pyoptprog.training.losses import BinaryCrossEntropy, CrossEntropy, Loss


@dataclass(repr=False, eq=False, kw_only=True)
class ProgramClassifier(ClassifierMixin, ProgramEstimator):
    """A classifier whose logits are the solution of `program`, trained on cross-entropy.

    `y` has a class for each sample, or is an indicator matrix of several labels, with NaN where one
    is not known. An option left at None is chosen from the data; `settings_` has the values used.

    Parameters
    ----------
    program : by default `TermSum(500, "q", quadratic_rows=100)`, or a smaller one for a raw table.
    monotonic_cst : 1 or -1 for each column in which the second of two classes, or every label, may
        only grow likelier or less likely. It is a dict by name or position, or a list with 0 for a
        free column.
    epochs, batch_size, learning_rate : of Adam.
    schedule : "cosine" lowers the learning rate to zero over the epochs; "constant" keeps it.
    optimizer : "adam", or "line_search" for the thesis's full-batch gradient descent.
    weight_decay : decoupled decay of the matrices among the parameters.
    dropout : the share of inputs set to zero in each training sample.
    label_smoothing : the share of each label's probability that is spread over all classes.
    validation_fraction : the share of samples held out, and scored after each epoch.
    patience : stop after this many epochs with no better validation loss, and keep the best.
    calibrate : divide the logits by a temperature that held-out samples choose, in `predict_proba`.
    tol : the solver's tolerance. By default it is 1e-2 in training, and in prediction 1e-3 for
        float32 and 1e-8 otherwise.
    engine : "native", "flux", or "auto" for the native kernels wherever they exist.
    encode : take a raw table, with text, dates and empty cells, and encode it as the command line
        does. `table_` then holds the encoding.
    ramps : encode a table's numbers by ramps. Otherwise they are only standardised, and the table
        trains as an array does, without trials.
    trials : let trial fits on a table choose each input's rate, and the options left at None.
    group_copies : hold out samples with equal inputs together, and not one by one.
    verbose : show a progress bar on standard error.
    random_state : a seed repeats a run.

    Attributes
    ----------
    params_ : the program's parameters. The logits are `program.solve(params_, X).y`.
    history_, trials_ : a dict for each epoch, and for each trial fit on a raw table.
    monotonic_cst_ : the sign of each monotone column, by its name.
    temperature_ : what the logits are divided by.
    classes_, settings_, program_, engine_ : the labels, and what was used to train.
    """

    label_smoothing: float | None = None

    classes_ = fitted_attribute("model_.loss.classes")
    temperature_ = fitted_attribute("model_.loss.temperature")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """One more pass over these samples, at a constant rate. The first call needs `classes`."""
        if inputs.has_columns(y):
            return self._partial_fit(X, y, sample_weight)
        if classes is None and not self.__sklearn_is_fitted__():
            raise ValueError("classes must be passed on the first call to partial_fit")
        if classes is not None:
            classes = np.unique(classes)
            if self.__sklearn_is_fitted__() and not np.array_equal(classes, self.classes_):
                raise ValueError(f"classes is {classes}, but the model has {self.classes_}")
        return self._partial_fit(X, y, sample_weight, classes)

    def predict(self, X: Any) -> np.ndarray:
        """The most likely class of each sample, or for several labels an indicator matrix."""
        outputs, _ = self._outputs(X)
        return self.loss_.decide(outputs)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`, for each sample."""
        outputs, _ = self._outputs(X)
        return self.loss_.predict(outputs)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy. With several labels, a sample counts if all of its known ones are right.

        A sample with no known label is left out.
        """
        check_row_order(X=X, y=y, sample_weight=sample_weight)
        outputs, _ = self._outputs(X)
        y = select_targets(y, inputs.target_names(self))
        if self.loss_.several_labels:
            y = inputs.float_targets(y)
        return self.loss_.score(outputs, y, sample_weight)

    def _new_loss(self, y: np.ndarray, weights: np.ndarray) -> Loss:
        if y.ndim == 2:
            return BinaryCrossEntropy(np.arange(y.shape[1]))
        check_classification_targets(y)
        return CrossEntropy(np.unique(y))

    def _given_program(self) -> Program | None:
        program = super()._given_program()
        if program is not None and program.has_constraints():
            raise ValueError(
                "a classifier takes no constraints, since they would bind its logits: "
                "use ProgramRegressor"
            )
        return program
