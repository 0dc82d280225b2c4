"""Renders a report as one HTML file that needs nothing else.

Plotly and the charts' data are gzipped, which saves two thirds of the size and keeps users' text
out of the scripts.
"""

import re
from base64 import b64encode

import msgspec
from isal import igzip
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from slotwise.report.blocks import Chart, Report


def render(report: Report, version: str) -> bytes:
    sections = [section for section in report.sections if section.blocks]
    blocks = [*report.answer, *(block for section in sections for block in section.blocks)]
    charts = [block.data for block in blocks if isinstance(block, Chart)]
    packed = {"plotly": get_plotlyjs().encode(), "charts": msgspec.json.encode(charts)} if charts else {}
    page = _templates().get_template("report.html")
    return page.render(
        report=report,
        sections=sections,
        packed={name: b64encode(igzip.compress(data, 3, mtime=0)).decode() for name, data in packed.items()},
        version=version,
    ).encode(errors="replace")  # a file's name need not be valid text


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["kind"] = lambda block: type(block).__name__.lower()
    templates.filters["around_durations"] = re.compile(
        r"(\d+[dhm] \d\d[hms])"
    ).split  # to keep each on a line
    return templates
