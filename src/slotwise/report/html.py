"""Renders a report as one HTML file that needs nothing else, and is safe to mail.

Plotly and the charts' data are gzipped, which saves two thirds of the size and keeps users' text
out of the scripts.

## The report

`--report` writes one file, whose name ends in `.html` or `.htm`. It opens offline and makes no request. It
has what the terminal shows, with charts of utilization and the queue, of waits, of jobs by size and duration,
of shares, and of the schedule. A comparison's charts show the baseline and the best scenario, which takes one
more replay. Dates keep the offset from UTC that the first job had.

- It names users, accounts and job ids, but no job's name or command. Paths are cut to their last part, and
  ignored settings are listed without their values.
- The answer and the tables need no JavaScript. The charts need a browser from 2023 or later. It follows the
  reader's light or dark mode, and prints on A4 or Letter.
- Tab reaches every chart. There ← and → step through the points or jobs, and Home and End go to the ends. In
  the schedule, `+` and `-` zoom and Home shows all.
- Drag across the schedule to zoom, and double-click to see all. Search it by job id or user, as in `job 6` or
  `user 6`.

The schedule draws a box for each of up to 2,500 jobs in view, and otherwise the cpus that all held. A box's
height is its cpus, and its place says nothing of nodes. A preempted job has a box only for its last attempt.
The file has boxes for at most 250,000 jobs, those with most cpu time, so it stays under 8 MB. Every other
figure counts all jobs.
"""

import re
from base64 import b64encode
from collections.abc import Callable, Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Final

import msgspec
from isal import igzip
from jinja2 import Environment, PackageLoader, StrictUndefined

import slotwise
from slotwise.common.files import StrPath, open_output
from slotwise.errors import InputError
from slotwise.report.comparison import Comparison
from slotwise.report.comparison_page import comparison_document
from slotwise.report.document import (
    HTML,
    Block,
    Cell,
    Chart,
    Document,
    Gap,
    Heading,
    Item,
    Items,
    Notice,
    Paragraph,
    Section,
    Table,
    Title,
    Verbatim,
    as_cell,
    as_item,
    blocks_for,
)
from slotwise.report.table_layout import table_layout
from slotwise.report.tables import capped
from slotwise.simulator.schedule import Schedule

MOST_ITEMS: Final = 100
LONGEST_ITEM: Final = 4000
LONGEST_HEADLINE: Final = 120
"""Of a longer one, only the first sentence is set large."""
_FOLDERS: Final = r"(?:~|\.\.?)?(?:/[^\s/]+)+/"
_SENTENCE_END: Final = re.compile(r"(?<=\.) (?=[A-Z])")
_COMMAND: Final = re.compile(r"`(slotwise [^`]+)`")
_DURATION: Final = re.compile(r"(\d+[dhm] \d\d[hms])")


def write_report(document: Document, path: StrPath, *inputs: object) -> None:
    """The document needs one `Title`. The `inputs` are the paths and histories that it was made from."""
    page = render(document, PathCutter(*inputs)).encode(errors="replace")  # a file's name need not be text
    with open_output(path) as file:
        file.write(page)


def write_comparison(
    result: Comparison, path: StrPath, replayed: Callable[[int], Schedule], *inputs: object
) -> None:
    """A scenario without a name is called by its settings, which may be paths."""
    cut = PathCutter(*inputs)
    scenarios = tuple(
        replace(
            each,
            name=capped(cut(each.name)),
            settings={key: cut(text) for key, text in each.settings.items()},
        )
        for each in result.scenarios
    )
    write_report(comparison_document(replace(result, scenarios=scenarios), replayed=replayed), path, *inputs)


class PathCutter:
    """Cuts the paths in a text down to their last parts, since a report leaves the machine."""

    def __init__(self, *inputs: object) -> None:
        """The folders of the `inputs` are known even if they are relative, or have spaces."""
        names = (getattr(each, "source", each) for each in inputs)
        paths = [Path(name) for name in names if isinstance(name, str | PathLike)]
        folders = {str(each.parent) for path in paths for each in (path, path.absolute()) if each.parent.name}
        known = [
            rf"(?:\./)?{re.escape(each)}/(?:[^\s/]+/)*" for each in sorted(folders, key=len, reverse=True)
        ]
        any_folder = "|".join([*known, _FOLDERS])
        self._folders = re.compile(rf"(?<![\w/.])(?:{any_folder})")
        self._of_settings = re.compile(rf"(?<=\w=)(?:{any_folder})")

    def __call__(self, text: str) -> str:
        return self._folders.sub("", text)

    def in_settings(self, part: Any) -> Any:
        """Of a block or a part of one, it cuts only the paths after a `KEY=`, which any text may quote."""
        match part:
            case str() if "=" in part:
                return self._of_settings.sub("", part)
            case dict():
                return {key: self.in_settings(value) for key, value in part.items()}
            case list():
                return list(map(self.in_settings, part))
            case Title() | Heading() | Paragraph() | Items() | Table() | Cell() | Chart() | Section():
                return type(part)(*map(self.in_settings, part))
        return part


def render(document: Document, cut: PathCutter) -> str:
    blocks = cut.in_settings(list(_prepared(document, cut)))
    [title] = (block for block in blocks if isinstance(block, Title))
    answer = [block for block in blocks if not isinstance(block, Title | Section)]
    if len(title.headline) > LONGEST_HEADLINE and len(parts := _SENTENCE_END.split(title.headline, 1)) > 1:
        title = title._replace(headline=parts[0])
        answer.insert(0, Paragraph(parts[1], indent=0))
    sections = [block for block in blocks if isinstance(block, Section) and block.blocks]
    in_order = [*answer, *(block for section in sections for block in section.blocks)]
    charts = [block.data for block in in_order if isinstance(block, Chart)]
    packed = {}
    if charts:
        packed = {"plotly": _plotly_js(), "charts": igzip.compress(msgspec.json.encode(charts), 3, mtime=0)}
    page = _templates().get_template("report.html")
    return page.render(
        title=title,
        answer=answer,
        sections=sections,
        packed={name: b64encode(data).decode() for name, data in packed.items()},
        version=slotwise.__version__,
    )


def _prepared(document: Document, cut: PathCutter) -> Iterator[Block]:
    """The blocks as the templates take them: with lists in place of generators, and no folder named."""
    for block in blocks_for(HTML, document):
        match block:
            case Section():
                yield block._replace(blocks=list(_prepared(block.blocks, cut)))
            case Paragraph(text=Notice()):
                yield block._replace(text=_line(Item(block.text), cut))
            case Items():
                lines = [_line(as_item(line), cut) for line in block.lines]
                if (more := len(lines) - MOST_ITEMS) > 0:
                    lines[MOST_ITEMS:] = [f"And {more:,} more, which --json lists."]
                if lines:
                    yield block._replace(lines=lines)
            case Verbatim():
                yield Verbatim([cut(line) if isinstance(line, Notice) else line for line in block.lines])
            case Table():
                yield block._replace(rows=[list(map(as_cell, row)) for row in block.rows])
            case Gap():
                pass
            case _:
                yield block


def _line(item: Item, cut: PathCutter) -> str:
    text = capped(cut(item.text) if isinstance(item.text, Notice) else item.text, LONGEST_ITEM)
    return f"{text} ({item.place})" if item.place else text


def _plotly_js() -> bytes:
    """Gzipped. `setup.py` takes it from Plotly's package."""
    try:
        return (Path(__file__).parent / "assets/plotly.min.js.gz").read_bytes()
    except FileNotFoundError:
        raise InputError("charts need plotly.js, which a build adds: run `make build` in the clone") from None


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["kind"] = lambda block: type(block).__name__.lower()
    templates.filters["layout"] = table_layout
    templates.filters["around_commands"] = _COMMAND.split
    templates.filters["around_durations"] = _DURATION.split  # to keep each on a line
    return templates
