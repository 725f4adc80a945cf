"""The state of training on disk, from which a run goes on as if it had never stopped."""

import hashlib
import json
import os
from typing import Any

import numpy as np

from pyoptprog import storage
from pyoptprog.constraints import stated
from pyoptprog.engines import julia
from pyoptprog.engines.arrays import under
from pyoptprog.estimators.training import State, Task
from pyoptprog.programs.description import describe

_GROUPS = ("params", "first", "second", "starts", "best")


class Checkpoint:
    """A model file with the rest of the state. It belongs to one program, recipe, seed and data."""

    def __init__(
        self, path: storage.StrPath, task: Task, random_state: Any, splits_copies: bool
    ) -> None:
        self.path, self.version = path, storage.FORMAT_VERSION
        self.splits_copies = splits_copies
        digest = hashlib.sha256(str(task.X.shape).encode())
        inputs = julia.inputs(task.X)
        for part in [*(inputs.values() if isinstance(inputs, dict) else [inputs]), *task.loss]:
            if isinstance(part, np.ndarray):
                digest.update(part.data)
        rules = task.regions and task.regions.rules
        if task.regions and task.regions.rules.tabular:
            digest.update(np.ascontiguousarray(task.regions.inputs).data)
        seed = random_state if isinstance(random_state, int | np.integer) else None
        identity = {"program": describe(task.engine.program), "random_state": seed, **task.settings}
        identity["constraints"] = [stated.describe(each) for each in rules.stated] if rules else []
        identity["data"] = digest.hexdigest()
        self.identity = json.loads(json.dumps(identity, default=lambda value: value.item()))

    def save(self, state: State, kind: str, header: dict[str, Any], model: storage.Arrays) -> None:
        arrays = model | {"tally": state.tally}
        for group in _GROUPS:
            arrays |= {f"{group}/{name}": a for name, a in getattr(state, group).items()}
        run = {
            "identity": self.identity,
            "began_as": self.version,
            "splits_copies": self.splits_copies,
        }
        storage.write(self.path, kind, header | run, arrays)

    def resume(self, fresh: State) -> State:
        """The stored state, or `fresh` if there is none yet."""
        if not os.path.exists(self.path):
            return fresh
        header, arrays = storage.read(self.path)
        if "identity" not in header:
            raise ValueError(f"{self.path} is not a checkpoint: give another path")
        try:
            stored = header["identity"]
            self.version = began_as(header)
            if self.version == 1:
                # The identity of such a run holds no sparse matrix.
                self.identity["program"] = _in_full(self.identity["program"])
            changed = [name for name in stored if stored[name] != self.identity.get(name)]
            groups = {group: under(f"{group}/", arrays) for group in _GROUPS}
            state = State(
                seed=int(header["seed"]),
                input_scales=arrays["input_scales"],
                tally=arrays["tally"],
                history=list(header["history"]),
                **groups,
            )
        except (KeyError, TypeError) as error:
            raise ValueError(f"the checkpoint {self.path} is damaged: {error!r}") from error
        if changed:
            raise ValueError(
                f"the checkpoint {self.path} belongs to a run with other {', '.join(changed)}: "
                "resume with the same data and settings, or delete it to start again"
            )
        if _layout(state) != _layout(fresh):
            raise ValueError(f"the checkpoint {self.path} is damaged: its arrays do not fit")
        return state


def stored_header(path: storage.StrPath | None) -> dict[str, Any]:
    """That of the checkpoint at `path`. If there is none yet, it has only the present version."""
    begun = path is not None and os.path.exists(path)
    return storage.read(path)[0] if path and begun else {"format_version": storage.FORMAT_VERSION}


def is_plain(header: dict[str, Any]) -> bool:
    """Whether the run began before ramps, trials and calibration, and so goes on without them."""
    return began_as(header) < 3


def splits_copies(header: dict[str, Any]) -> bool:
    """Whether the run chose its held-out rows without regard to copies, and so goes on with those.

    A checkpoint that does not say so is from a release that always did.
    """
    return header.get("splits_copies", "identity" in header)


def began_as(header: dict[str, Any]) -> int:
    """The format version of a run's first checkpoint. It goes on by the rules of that one."""
    return header.get("began_as", header["format_version"])


def _in_full(described: Any) -> Any:
    if isinstance(described, list):
        return [_in_full(item) for item in described]
    if not isinstance(described, dict):
        return described
    if "shape" in described:
        return stated.build_matrix(described).toarray().tolist()
    return {name: _in_full(item) for name, item in described.items()}


def _layout(state: State) -> list[Any]:
    groups = [state.params, state.first, state.second, state.starts, state.best or state.params]
    groups.append({"input_scales": state.input_scales, "tally": state.tally})
    return [
        {name: (a.shape, a.dtype, a.flags.f_contiguous) for name, a in group.items()}
        for group in groups
    ]
