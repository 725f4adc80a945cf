import numpy as np

import pyoptprog as op
from contenders.work import LEARNING_RATE, Work


class Model:
    """At its default tolerances, which are those of `work`."""

    def __init__(self, work: Work) -> None:
        self.model = op.ProgramClassifier(
            work.program,
            epochs=work.epochs,
            batch_size=work.batch,
            learning_rate=LEARNING_RATE,
            weight_decay=0,
            dropout=0,
            label_smoothing=0,
            random_state=0,
        )

    def fit(self, X: np.ndarray, labels: np.ndarray) -> None:
        self.model.fit(X, labels)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.model.predict(X)
