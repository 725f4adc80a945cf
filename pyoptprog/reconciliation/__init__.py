"""Moving predictions to the nearest allowed point, and drawing scenarios around them.

Distance is measured by the inverse `covariance` of the predictions' errors. `projection` finds the
nearest points, mostly by `pivoting` on the `equations` that all samples share. `scenarios` adds
held-out `residuals` to the predictions first.
"""
