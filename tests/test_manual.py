"""The README, the pages and the commands' help: links lead somewhere, and examples are accepted."""

import ast
import inspect
import re
import shlex
from itertools import takewhile
from pathlib import Path

import click
import pytest

import slotwise
from slotwise.cli.app import _slotwise
from slotwise.inputs.cluster_file import read_cluster_file
from slotwise.queue.machine import this_host

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, *languages):
    return [text for language, text in FENCED.findall(page.read_text()) if language in languages]


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def commands(command=_slotwise):
    yield command
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from commands(command.get_command(None, name))


def calls(shell):
    """The arguments of each call of Slotwise, up to the shell's next operator."""
    for program, rest in re.findall(r"(?:^ *|\$ |\$\(|[|;] )(slotwise|showbf)\b(?![.:])(.*)", shell, re.M):
        words = shlex.shlex(rest.partition("   ")[0], posix=True, punctuation_chars=True)
        words.whitespace_split = True
        arguments = takewhile(lambda word: word[0] not in "|;)>", words)
        yield [*["showbf"] * (program == "showbf"), *arguments]


def parse(arguments):
    command, arguments = _slotwise, list(arguments)
    while isinstance(command, click.Group) and not arguments[0].startswith("-"):
        name = arguments.pop(0)
        command = command.get_command(None, name)
        assert command, f"no command {name}"
    if arguments not in (["--help"], ["--version"]):
        command.make_context(command.name, arguments)


@each_page
def test_links_lead_to_a_page_and_a_heading(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\|.*\]\(docs/([\w-]+\.md)\)", prose(ROOT / "README.md"), re.M)
    assert sorted(listed) == sorted(page.name for page in (ROOT / "docs").glob("*.md"))


def test_the_architecture_names_every_package():
    layout = prose(ROOT / "ARCHITECTURE.md").partition("## Packages")[2]
    packages = [path.parent.name for path in (ROOT / "src/slotwise").glob("*/__init__.py")]
    assert [name for name in packages if f"`{name}`" not in layout] == []


@each_page
def test_commands_in_a_page_exist_and_take_their_flags(page):
    indented = re.findall(r"^    .*", prose(page), re.M)
    shell = "\n".join([*indented, *blocks(page, "sh")]).replace("\\\n", "")
    for arguments in calls(re.sub(r"(?<=\S) +(?=--)", " ", shell).replace(" ...", "")):
        parse(arguments)


def test_commands_in_help_exist_and_take_their_flags():
    found = [arguments for command in commands() for arguments in calls(command.help)]
    assert len(found) > 50
    for arguments in found:
        parse(arguments)


@each_page
def test_python_examples_name_real_functions_and_keywords(page):
    nodes = (node for block in blocks(page, "python") for node in ast.walk(ast.parse(block)))
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        if name := re.fullmatch(r"slotwise\.(\w+)", ast.unparse(call.func)):
            keywords = {keyword.arg: None for keyword in call.keywords}
            inspect.signature(getattr(slotwise, name[1])).bind(*call.args, **keywords)


@each_page
def test_toml_examples_are_cluster_files(page, tmp_path):
    for number, block in enumerate(blocks(page, "toml")):
        path = tmp_path / f"{number}.toml"
        path.write_text(block)
        assert read_cluster_file(path, {}, None, this_host).cluster(8)
