"""Write docs/results.md, and its pictures, from the folder of a full `pyoptprog reproduce`."""

import argparse
import base64
import json
import re
from collections import Counter
from pathlib import Path

from jinja2 import Environment

from pyoptprog.report.claims import Line, Row, Values
from pyoptprog.report.reproduction import for_templates

DOCS = Path(__file__).parents[2] / "docs"
PAGE = """\
# Results

<!-- Written by scripts/benchmarks/results.py. Edit the experiment files instead. -->

These are the claims of the thesis beside what [`pyoptprog reproduce`](reproduce.md) measures on
{{ machines }}. Its report also has every run's time and other figures.
`python scripts/benchmarks/results.py runs/reproduce` makes this page from that report.
{% if flux_notice %}

{{ flux_notice }}
{% endif %}

Verdicts: {{ verdicts | join(", ") }}.

{% for sentence in rule %}
- {{ sentence }}
{% endfor %}

A figure is the training accuracy unless its row names another. It has ± the standard deviation over
seeds, and a difference has ± its standard error. A case runs on the native engine unless it says
Flux. † marks a stated departure from the thesis's setting, and a row without a claim is a
baseline or this package's own recipe.
{% if shared %}

The experiments on MNIST share a method. {{ shared | join(" ") }}
{% endif %}
{% for section in sections %}

## {{ section.title }}

{{ ([section.conclusion] + section.findings) | join(" ") }}
{% if section.table %}

{{ section.method | join(" ") }}

| case | claimed | measured | verdict |
|---|---|---|---|
{% for cells in section.table %}
| {{ cells | join(" | ") }} |
{% endfor %}
{% endif %}
{% for caption, source in section.pictures %}

{{ caption }}:

![]({{ keep(source, section.name ~ "-" ~ loop.index) }})
{% endfor %}
{% endfor %}
"""


def is_from_thesis(line: Line) -> bool:
    return bool(line.published) and not line.published.startswith("goal")


def shown_lines(row: Row, claims: list[Line]) -> list[Line]:
    """The lines that the page shows for a case, given the thesis's claims in its experiment.

    Those are the case's own claims. Without any, it shows one figure if it has this package's own
    recipe or a claim compares with it: its test accuracy for the former, or else its first.
    """
    if own := [line for line in row.lines if is_from_thesis(line)]:
        return own
    first = [Line(line.subject, "", line.ours, "") for line in row.lines[:1]]
    if row.recipe != "ours":
        return first if any(f"“{row.name}”" in claim.subject for claim in claims) else []
    for other in row.others:
        if other.startswith("test accuracy "):
            return [Line("test accuracy", "", other.removeprefix("test accuracy "), "")]
    return first


def table(rows: list[Row]) -> list[list[str]]:
    """The cells of an experiment's table. It has none if the thesis makes no claim about it."""
    claims = [line for row in rows for line in row.lines if is_from_thesis(line)]
    if not claims:
        return []
    cells = []
    for row in rows:
        case = row.name + ("†" if row.recipe == "departure" else "")
        if row.engine == "Flux":
            case += " (Flux)"
        for index, line in enumerate(shown_lines(row, claims)):
            if index > 0:
                label = f"… {line.subject}"
            elif line.subject == "training accuracy":
                label = case
            else:
                label = f"{case}; {line.subject}"
            label = "; ".join([label, *row.problems])
            cells.append([label, line.published, line.ours, line.verdict])
    return cells


def sentences(section: Values) -> list[str]:
    return re.split(r"(?<=\.) (?=[A-Z])", " ".join(section["about"]))


def method(section: Values, shared: list[str]) -> list[str]:
    """The sentences of an experiment's method that it does not share, and its number of seeds."""
    own = [sentence for sentence in sentences(section) if sentence not in shared]
    seeds = sorted({str(row.seeds) for row in section["rows"]} - {"1"})
    return [*own, f"Spreads are over {' or '.join(seeds)} seeds."] if seeds else own


def render(variables: Values) -> str:
    """The page, from the variables of the report's own template."""
    report = variables["report"]
    counts = Counter(text for section in variables["sections"] for text in sentences(section))
    shared = [sentence for sentence, count in counts.items() if count > 1]
    sections = [
        section | {"table": table(section["rows"]), "method": method(section, shared)}
        for section in variables["sections"]
    ]
    machines = {
        f"{each['system']} with {each['cores']} cores and Julia {each['julia']}"
        for each in report["machines"]
    }
    verdicts = report["verdicts"].items()
    page = Environment(trim_blocks=True, keep_trailing_newline=True).from_string(PAGE)
    return page.render(
        machines="; ".join(sorted(machines)),
        flux_notice=variables["flux_notice"],
        verdicts=[f"{count} {name}" for name, count in verdicts if name not in ("met", "missed")],
        rule=[sentence for sentence in report["rule"] if "goal" not in sentence],
        shared=shared,
        sections=sections,
        keep=keep,
    )


def keep(source: str, name: str) -> str:
    """Write a picture of the report to a file, and give its path from the page."""
    path = f"pictures/{name}.svg"
    (DOCS / path).write_bytes(base64.b64decode(source.partition(",")[2]))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    report = json.loads((parser.parse_args().folder / "report.json").read_bytes())
    if report["quick"]:
        parser.error("that folder holds a quick run")
    (DOCS / "results.md").write_text(render(for_templates(report)), encoding="utf-8")


if __name__ == "__main__":
    main()
