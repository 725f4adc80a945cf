"""Write docs/results.md, and its pictures, from the folder of a full `pyoptprog reproduce`."""

import argparse
import base64
import json
import re
from pathlib import Path

from jinja2 import Environment

from pyoptprog.report.reproduction import for_templates

DOCS = Path(__file__).parents[2] / "docs"
PAGE = """\
# Results

<!-- Written by scripts/benchmarks/results.py. Edit the experiment files instead. -->

The claims of the thesis beside what pyoptprog measures.
{% if flux_notice %}

{{ flux_notice }}
{% endif %}

## What was found

{% for section in sections if section.conclusion %}
- [{{ section.title }}](#{{ anchor(section.title) }}). {{ section.conclusion }}
{% endfor %}

## How to read the tables

`pyoptprog reproduce --jobs 2` makes these figures, and
`python scripts/benchmarks/results.py runs/reproduce` makes this page from them.
[Reproducing the thesis](reproduce.md) explains the command.

Measured on {{ machines }}.
The times of the native runs add up to {{ (report.seconds.native / 60) | round | int }} minutes,
and those of the Flux runs to {{ (report.seconds.flux / 60) | round | int }}. The runs share the
machine with other work, so their times are rough: see [performance](performance.md) for speed.

Verdicts: {% for verdict, count in report.verdicts.items() %}{{ count }} {{ verdict }}\
{{ "." if loop.last else ", " }}{% endfor %}


A figure is the mean ± the standard deviation over seeds. A difference has ± its standard error.

{% for sentence in report.rule %}
- {{ sentence }}
{% endfor %}

Each case is marked with its engine and its setting.

{% for name, meaning in recipes.items() %}
- **{{ name }}**: {{ meaning }}
{% endfor %}
{% for section in sections %}

## {{ section.title }}

{% for paragraph in section.about %}
{{ paragraph }}

{% endfor %}
| case | engine, setting, seeds | figure | claimed | ours | verdict | also |
|---|---|---|---|---|---|---|
{% for row in section.rows %}
{% for line in row.lines %}
{% if loop.first %}| {{ row.name }} | {{ row.engine }}, {{ row.recipe }}, {{ row.seeds }} \
{% else %}| | {% endif %}\
| {{ line.subject }} | {{ line.published }} | {{ line.ours }} | {{ line.verdict }} \
| {{ (row.others + row.problems) | join("; ") if loop.first }} |
{% endfor %}
{% endfor %}
{% for paragraph in section.findings %}

{{ paragraph }}
{% endfor %}
{% for caption, source in section.pictures %}

{{ caption }}:

![{{ caption }}]({{ keep(source, section.name ~ "-" ~ loop.index) }})
{% endfor %}
{% endfor %}
"""


def keep(source: str, name: str) -> str:
    """Write a picture of the report to a file, and give its path from the page."""
    path = f"pictures/{name}.svg"
    (DOCS / path).write_bytes(base64.b64decode(source.partition(",")[2]))
    return path


def anchor(title: str) -> str:
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    report = json.loads((parser.parse_args().folder / "report.json").read_bytes())
    if report["quick"]:
        parser.error("that folder holds a quick run")
    page = Environment(trim_blocks=True, keep_trailing_newline=True).from_string(PAGE)
    text = page.render(**for_templates(report), keep=keep, anchor=anchor)
    (DOCS / "results.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
