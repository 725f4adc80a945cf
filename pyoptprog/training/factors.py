"""Solving and training on `Factored` inputs without multiplying them out.

A native program sees its inputs only as `B x`, so the basis can go into `B`.
"""

from typing import Any

import numpy as np
from scipy import sparse

from pyoptprog.data.encode.matrices import Factored, Matrix, expanded
from pyoptprog.engines.arrays import Inputs, Params
from pyoptprog.engines.julia import requests
from pyoptprog.programs.base import Program


def fold_basis(program: Program, params: Params, X: Matrix) -> tuple[Params, Inputs]:
    """Parameters and inputs that an engine takes, and that give the outputs for `X`."""
    prefix, first = program.layers()[0]
    if not (isinstance(X, Factored) and first.native):
        return params, expanded(X)
    B = (X.basis @ params[f"{prefix}B"].T).T
    return params | {f"{prefix}B": B}, X.entries


def input_basis(basis: sparse.csr_array) -> dict[str, Any]:
    """Julia's `InputBasis`: each row, or its difference from the last if that has fewer entries."""
    count = basis.shape[0]
    previous = sparse.eye_array(count, k=-1, dtype=basis.dtype, format="csr") @ basis
    continues = np.diff((basis - previous).indptr) < np.diff(basis.indptr)
    differences = sparse.csr_array(basis - previous * continues[:, None])
    return {"differences": requests.inputs(differences), "continues": continues}
