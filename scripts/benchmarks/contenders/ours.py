import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning

import pyoptprog as op
from contenders.work import Work, require_convergence

warnings.simplefilter("error", ConvergenceWarning)


class Model:
    """At its default tolerances, which are those of `work`."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self.model = op.ProgramClassifier(
            work.program,
            epochs=work.epochs,
            batch_size=work.batch,
            learning_rate=work.learning_rate,
            calibrate=False,
            random_state=0,
            **work.regularisation,
        )

    def fit(self, X: np.ndarray, labels: np.ndarray) -> None:
        self.model.fit(X, labels)
        require_convergence(self, not any(epoch["unconverged"] for epoch in self.model.history_))

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.model.predict(X)
