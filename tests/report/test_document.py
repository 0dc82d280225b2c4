"""How the two renderers treat one document."""

import click
import pytest

from slotwise.report import html, terminal
from slotwise.report.document import (
    HTML,
    TERMINAL,
    Cell,
    Column,
    Item,
    Items,
    Notice,
    Only,
    Section,
    Table,
    Title,
)
from tests.report.reading import Read

TITLE = Title("replay", "jobs.csv", "replayed", "", "A headline.")


@pytest.fixture
def both(tmp_path, monkeypatch):
    """The lines of a terminal below the title, and the HTML."""
    monkeypatch.setenv("COLUMNS", "60")

    def render(*blocks):
        (tmp_path / "out.html").write_text(html.render([TITLE, *blocks], html.PathCutter()))
        return terminal.render([TITLE, *blocks], is_styled=False).splitlines()[1:], Read(
            tmp_path / "out.html"
        )

    return render


def test_a_renderer_does_not_make_the_blocks_of_the_other():
    for_html, for_terminal = iter([Items(["html"])]), iter([Items(["terminal"])])
    assert terminal.render([Only(HTML, for_html)], is_styled=False) == "\n"
    assert "<li>" not in html.render([TITLE, Only(TERMINAL, for_terminal)], html.PathCutter())
    assert (len(list(for_html)), len(list(for_terminal))) == (1, 1)


def test_a_terminal_shows_less_of_a_table_and_each_counts_what_it_leaves_out(both):
    rows = [[Cell("first", brief="1st"), "1", "x"], ["second", "2", "y"]]
    header = ["name", "jobs", Column("more", is_html_only=True)]
    lines, page = both(Table(header, rows, terminal_rows=1, left_out=5, rest="others"))
    assert lines == ["  name  jobs", "  1st      1", "  and 6 others"]
    assert page.rows == [["name", "jobs", "more"], ["first", "1", "x"], ["second", "2", "y"]]
    assert "and 5 others" in page.text


def test_a_wide_grid_is_cut_into_blocks_without_their_empty_rows(both):
    rows = [["1", "a", *[""] * 10, "b"], ["2", *[""] * 11, "c"]]
    lines, _ = both(Table(["cpus", *"ABCDEFGHIJKL"], rows, is_grid=True))
    assert ["".join(line.split()) for line in lines] == [
        *("cpusABCDEFGHIJ", "1a.........", ""),
        *("cpusKL", "1.b", "2.c"),
    ]


def test_html_cuts_the_paths_of_notices_but_not_names_and_has_no_excerpts(both):
    lines, page = both(Items([Item(Notice("See /etc/a.conf"), "line 3", "secret"), "account /atlas/prod"]))
    assert lines == ["  - See /etc/a.conf", "    line 3: secret", "  - account /atlas/prod"]
    assert "See a.conf (line 3) account /atlas/prod" in page.text
    assert "secret" not in page.source


def test_an_empty_list_is_left_out_with_its_title_and_its_section(both):
    lines, page = both(Section("Section", [Items([], "Notes")]))
    assert (lines, page.tags & {"h2", "h3"}) == ([], set())


def test_a_cell_is_coloured_by_its_tone_and_never_by_its_text():
    table = Table(["user", "verdict"], [["better", Cell("better", tone="good")]])
    assert terminal.render([table], is_styled=True).count(click.style("better", fg="green")) == 1


def test_a_long_headline_sets_only_its_first_sentence_large():
    page = html.render(
        [TITLE._replace(headline=f"It was 1.5 times as busy. {'More. ' * 30}")], html.PathCutter()
    )
    assert "<h1>It was 1.5 times as busy.</h1>" in page
    assert page.count("More.") == 30
