"""The manual's examples run, and its links lead somewhere.

A page's Python blocks run in order, in one namespace. A comment above a block, such as
`<!-- file: name.jl -->`, saves it under that name instead, and `<!-- flux -->` marks its page.
"""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from pyoptprog.runs.config import parse_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?:<!-- file: (\S+) -->\n)?```(\w*)\n(.*?)```", re.DOTALL)


def text(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.flux] * ("<!-- flux -->" in text(page)))
        for page in PAGES
        if "```python" in text(page) or "<!-- file" in text(page)
    ],
)
def test_examples_run(page, tmp_path, monkeypatch, julia):
    for extra in re.findall(
        r"^(?:import|from) (torch|jax|optax|cvxpy|mapie)\b", text(page), re.MULTILINE
    ):
        pytest.importorskip(extra)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    namespace = {}
    for name, language, code in BLOCK.findall(text(page)):
        if name:
            Path(name).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(compile(code, str(page), "exec"), namespace)
    if list(tmp_path.glob("test_*.py")):
        result = subprocess.run([sys.executable, "-m", "pytest"], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout


def test_the_configs_are_valid():
    blocks = BLOCK.findall(text(ROOT / "docs/command-line.md"))
    configs = [code for _, language, code in blocks if language == "toml"]
    for config in [*configs, text(ROOT / "scripts/examples/mnist_large.toml")]:
        assert parse_config(tomllib.loads(config)).model_fields_set


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\(([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", text(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
