"""Puts the Julia package inside the wheel. An editable install uses the checkout's instead."""

import json
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class BundleJulia(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        root, bundled = Path(self.root), build_data["force_include"]
        for part in ("Project.toml", "src", "ext", "standins"):
            if (root / "julia" / part).exists():
                bundled[f"julia/{part}"] = f"pyoptprog/julia/{part}"

        requirements = json.loads((root / "pyoptprog/juliapkg.json").read_bytes())
        requirements["packages"]["OptProg"]["path"] = "julia"
        self._scratch = tempfile.TemporaryDirectory()
        moved = Path(self._scratch.name, "juliapkg.json")
        moved.write_text(json.dumps(requirements, indent=2))
        bundled[str(moved)] = "pyoptprog/juliapkg.json"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if version != "editable":
            self._scratch.cleanup()
