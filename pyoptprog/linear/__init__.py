"""The classic programs of machine learning as scikit-learn estimators, and bilevel tuning."""

from pyoptprog.linear.hinge import HingeClassifier
from pyoptprog.linear.least_squares import LeastSquares
from pyoptprog.linear.recovery import MatrixRecovery
from pyoptprog.linear.tuning import TunedLeastSquares

__all__ = ["HingeClassifier", "LeastSquares", "MatrixRecovery", "TunedLeastSquares"]
