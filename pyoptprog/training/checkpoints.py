"""The state of training on disk, from which a run goes on as if it had never stopped."""

import hashlib
import json
from collections.abc import Callable
from typing import Any

import numpy as np

from pyoptprog import storage
from pyoptprog.constraints import stated
from pyoptprog.data.encode.matrices import expanded
from pyoptprog.engines.julia import requests
from pyoptprog.training.model import HeldOut, Model, State
from pyoptprog.training.options import Options
from pyoptprog.training.training_set import TrainingSet

ModelFile = tuple[str, dict[str, Any], storage.Arrays]
"""The kind, the header and the arrays of a model file."""

# The keys of a model file that say what is fitted, and what a message calls each.
_AIMS = {"loss": "loss", "loss_options": "power or quantile", "monotonic_cst": "monotonic_cst"}


class Checkpoint:
    """A model file with the optimizer's state, and the identity of the run that it belongs to.

    `model_file` gives the present contents of the estimator's file. `header` is that of the stored
    checkpoint, and is empty if the run has none yet.
    """

    def __init__(self, path: storage.StrPath, model_file: Callable[[], ModelFile]) -> None:
        self.path = path
        self._model_file = model_file
        self.header, self._arrays = storage.read_checkpoint(path)

    @property
    def dtype(self) -> np.dtype:
        """The precision in which the stored run trains."""
        return self._arrays["input_scales"].dtype

    def attach(self, model: Model, data: TrainingSet, options: Options) -> None:
        """Make this the checkpoint of `model`, which takes the stored state if there is one."""
        self._model = model
        digests_table = self.header["digests_table"] if self.header else data.encoding is not None
        self._run = {
            "identity": _identity(self._model_file()[1], model, data, digests_table),
            "digests_table": digests_table,
            "hold_out": {name: options[name] for name in ("calibrate", "group_copies")},
        }
        if self.header:
            self._resume(data)

    def save(self) -> None:
        kind, header, arrays = self._model_file()
        storage.write(self.path, kind, header | self._run, arrays | self._model.state.to_arrays())

    def _resume(self, data: TrainingSet) -> None:
        header, model, identity = self.header, self._model, self._run["identity"]
        try:
            stored = header["identity"]
            changed = [name for name in stored if stored[name] != identity.get(name)]
            present = self._model_file()[1]
            changed += [_AIMS[key] for key in _AIMS if header.get(key) != present.get(key)]
            if _rounded(header["table"]) != _rounded(data.encoding and data.encoding.model_dump()):
                changed.append("encoding")
            state = State.from_stored(header, self._arrays)
        except (KeyError, TypeError) as error:
            raise ValueError(f"the checkpoint {self.path} is damaged: {error!r}") from error
        if changed:
            remedy = "resume with the same data and settings, or delete it to start again"
            if header["table"] and not header["digests_table"]:
                remedy += (
                    ". An earlier release wrote it: if the table and the settings are the same, it "
                    "cannot be resumed exactly. It still opens as a model"
                )
            raise ValueError(
                f"the checkpoint {self.path} belongs to a run with other {', '.join(changed)}: "
                f"{remedy}"
            )
        if _layout(state) != _layout(model.state):
            raise ValueError(f"the checkpoint {self.path} is damaged: its arrays do not fit")
        model.state, model.held_out = state, HeldOut.from_stored(self._arrays)
        model.loss = model.loss.with_calibration(header)


def _identity(header: dict[str, Any], model: Model, data: TrainingSet, digests_table: bool) -> Any:
    """What must stay the same for a run to resume, as JSON values. `header` is the model file's.

    A table counts by its raw cells, since the last bits of its encoding depend on the processor.
    """
    digest = hashlib.sha256(str(data.X.shape).encode())
    if digests_table:
        digest.update(f"{data.source.digest}".encode())
        parts = []
    else:
        inputs = requests.inputs(expanded(data.X))
        parts = list(inputs.values()) if isinstance(inputs, dict) else [inputs]
    parts += model.julia_loss(data).values()
    constraints = []
    if data.regions is not None:
        constraints = [stated.describe(each) for each in data.regions.compiled.stated]
        if data.regions.compiled.tabular:
            parts.append(np.ascontiguousarray(data.regions.inputs))
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(part.data)
    identity = {
        "program": header["program"],
        "random_state": header["options"]["random_state"],
        **model.settings,
        "constraints": constraints,
        "data": digest.hexdigest(),
    }
    return json.loads(json.dumps(identity, default=lambda value: value.item()))


def _rounded(values: Any) -> Any:
    """JSON values with their floats cut to nine digits, on which processors agree."""
    text = json.dumps(values)
    return json.loads(text, parse_float=lambda number: f"{float(number):.9g}", parse_constant=str)


def _layout(state: State) -> list[dict[str, Any]]:
    """The shape, type and order of each array, on which Julia relies."""
    groups = [state.params, state.first, state.second, state.starts, state.best or state.params]
    groups.append({"input_scales": state.input_scales, "tally": state.tally})
    return [
        {name: (a.shape, a.dtype, a.flags.f_contiguous) for name, a in group.items()}
        for group in groups
    ]
