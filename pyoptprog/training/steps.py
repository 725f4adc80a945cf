"""The optimizer's steps, which Julia takes: the request that states a model and its data."""

from typing import NamedTuple

import numpy as np

from pyoptprog import runtime
from pyoptprog.constraints.compiled import Regions
from pyoptprog.data.encode.matrices import Factored, Matrix, expanded
from pyoptprog.engines.arrays import Inputs, Params, under
from pyoptprog.engines.julia.engine import JuliaEngine
from pyoptprog.engines.julia.requests import Named, sample_bounds, without_curved_equalities
from pyoptprog.training.factors import input_basis
from pyoptprog.training.model import TALLY, Model
from pyoptprog.training.signs import SignRule
from pyoptprog.training.training_set import TrainingSet

# Between calls, the progress bar moves and other threads get their turn with Julia.
_SECONDS_PER_CALL = 0.25
# This share of the epochs trains without the equalities that have products. Under them a solution
# on the wrong branch has no gradient towards the right one, and every step takes longer.
_EARLY_SHARE = 0.9
# From so many inputs on, Julia may update only the columns of `B` that a batch uses.
_WIDE = 4096


class _Problem(NamedTuple):
    """The engine for some regions, and each sample's bounds as its requests take them."""

    engine: JuliaEngine
    bounds: Named | None

    @classmethod
    def of(
        cls, model: Model, data: TrainingSet, regions: Regions | None, bounds: Named | None
    ) -> "_Problem":
        engine = model.program.engine(model.state.params, regions, model.engine)
        # Julia's set-up happens now, so that it is no part of the first epoch's time.
        engine.prepare(data.X.dtype, model.settings["optimizer"] != "adam")
        return cls(engine, bounds)


class Stepper:
    """Trains `model` on `data`. Julia updates the model's state in place.

    An epoch takes many calls, so whatever they share is made once, here.
    """

    def __init__(self, model: Model, data: TrainingSet) -> None:
        self.model = model
        settings = model.settings
        line_search = settings["optimizer"] != "adam"
        self._inputs, self._basis = _inputs_and_basis(model, data.X)
        self._stated = _Problem.of(model, data, data.regions, sample_bounds(data.regions))
        self._early = self._stated
        if data.regions and (relaxed := without_curved_equalities(data.regions)):
            self._early = _Problem.of(model, data, *relaxed)
        self._signs = SignRule.of(model.program, model.loss, data.directions).to_julia(data.X.dtype)
        adam = "flux_train!" if model.engine == "flux" else "train!"
        self._fixed = {
            "trainer": "line_search!" if line_search else adam,
            "loss": model.julia_loss(data),
            "options": {
                "kind": "TrainingOptions",
                "batch_size": int(settings["batch_size"]),
                "tol": float(model.loss.solver_tol(settings["tol"]) or model.loss.training_tol),
                "weight_decay": float(settings["weight_decay"]),
                "dropout": float(settings["dropout"]),
                "seed": model.state.seed,
                "seconds": _SECONDS_PER_CALL,
            },
        }

    def advance(self, order: np.ndarray, rates: np.ndarray) -> bool:
        """Train on the next few batches of the rows `order`, and add to the state's tally.

        `rates` has the learning rate of each batch of the epoch. The result is False if a gradient
        is not finite, and the parameters are then those of the last good step.
        """
        state, X = self.model.state, self._inputs
        is_early = len(state.history) < int(_EARLY_SHARE * self.model.settings["epochs"])
        engine, bounds = self._early if is_early else self._stated
        request = engine.request(state.params, X, bounds)
        for depth, layer in enumerate(engine.layers):
            prefix, n_inputs = layer.prefix, layer.n_inputs
            request["layers"][depth] |= {
                "first": _transposed(under(prefix, state.first)),
                "second": _transposed(under(prefix, state.second)),
                "starts": state.starts.get(prefix, np.zeros((0, 0), X.dtype)),
                "signs": self._signs,
                "basis": None if depth else self._basis,
                "input_scales": np.ones(n_inputs, X.dtype) if depth else state.input_scales,
            }
        tally = dict(zip(TALLY, state.tally[:, None], strict=True))
        request.update(self._fixed, tally=tally, order=order, rates=rates)
        return runtime.call("Calls.train", request)


def _inputs_and_basis(model: Model, X: Matrix) -> tuple[Inputs, Named | None]:
    """The factors of `X` if the trainer can use them, and otherwise `X` with no basis."""
    settings = model.settings
    is_native_adam = model.engine == "native" and settings["optimizer"] == "adam"
    # Dropout takes single inputs away, which the factors cannot express.
    takes_factors = is_native_adam and not settings["dropout"] and X.shape[1] < _WIDE
    if isinstance(X, Factored) and takes_factors:
        return X.entries, input_basis(X.basis)
    return expanded(X), None


def _transposed(arrays: Params) -> Params:
    """Views that Julia sees in the arrays' own shapes, since the bridge reverses the axes."""
    return {name: np.asfortranarray(array).T for name, array in arrays.items()}
