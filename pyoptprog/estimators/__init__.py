"""scikit-learn estimators that learn a program."""
