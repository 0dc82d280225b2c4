"""The manual: its links lead somewhere, and its examples print what it shows. See tests/manual/."""

import ast
import inspect
import re
import shlex
from itertools import takewhile

import click
import pytest

import slotwise
from slotwise.cli.app import _slotwise
from slotwise.inputs.cluster_file import read_cluster_file
from slotwise.queue.machine import this_host
from tests.manual.examples import Shell, excerpt, run_examples, without_times
from tests.manual.pages import GENERATED, ROOT, WRITTEN, blocks, prose
from tests.manual.scenes import SCENES

OTHERS_FLAGS = {
    "--clusters",
    "--mem-per-gpu",
    "--interface",
    "--executor",
    "--slurm-init-seconds-before-status-checks",
}
"""Flags of Slurm, Dask and Snakemake that a page names."""


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


each_page = each([*WRITTEN, *GENERATED, ROOT / "ARCHITECTURE.md"])


def texts(page, *languages):
    return [block.text for block in blocks(page) if block.language in languages]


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
    for program, rest in re.findall(r"(?:^ *|\$ |\$\(|[|;] )(slotwise|showbf)\b(?![-.:])(.*)", shell, re.M):
        words = shlex.shlex(rest.partition("   ")[0], posix=True, punctuation_chars=True)
        words.whitespace_split = True
        arguments = takewhile(lambda word: word[0] not in "|;)>", words)
        yield [*["showbf"] * (program == "showbf"), *arguments]


def parse(arguments, **options):
    command, arguments = _slotwise, list(arguments)
    while isinstance(command, click.Group) and arguments and not arguments[0].startswith("-"):
        name = arguments.pop(0)
        command = command.get_command(None, name)
        assert command, f"no command {name}"
    if arguments not in (["--help"], ["--version"]):
        command.make_context(command.name, arguments, **options)


@pytest.mark.parametrize(
    ("page", "scene"),
    [
        (str(page.relative_to(ROOT)), runner)
        for page in WRITTEN
        for runner in dict.fromkeys(block.runner for block in blocks(page))
        if runner in SCENES
    ],
)
def test_examples_print_what_the_page_shows(page, scene, tmp_path):
    with SCENES[scene](tmp_path) as shell:
        run_examples(page, scene, shell)


@each(WRITTEN)
def test_every_example_has_a_test_that_runs_it(page):
    assert not re.findall(r"\n\n( {4,}\S.*|\s*```.*)", prose(page)), "a block must be fenced at the margin"
    for block in blocks(page):
        assert block.runner, f"nothing runs this block:\n{block.text}"
        if "file" in block.flags:
            assert f"`{block.flags['file']}`" in prose(page), "the reader is not told the file's name"
        else:
            assert block.language in ("console", "sh"), (
                f"this block is no command, and no file:\n{block.text}"
            )
        if block.runner not in SCENES:
            file, _, test = block.runner.partition("::")
            source = (ROOT / file).read_text()
            assert f"def {test}(" in source
            assert f'"{page.relative_to(ROOT)}"' in source, f"{file} does not read this page"


def test_wrong_output_fails_and_can_be_recorded(tmp_path, monkeypatch):
    page = tmp_path / "page.md"
    text = "<!-- test: here -->\n```console\n$ n=2\n$ echo $n; false\n{}```\n".format
    page.write_text(text("1\n"))
    monkeypatch.delenv("SLOTWISE_TEST_RECORD", raising=False)
    with Shell() as shell:
        with pytest.raises(AssertionError, match="what is printed"):
            run_examples(page, "here", shell)
        monkeypatch.setenv("SLOTWISE_TEST_RECORD", "1")
        run_examples(page, "here", shell)
    assert page.read_text() == text("2\n[exit 1]\n")


def test_an_excerpt_has_whole_paragraphs_and_hides_no_failure():
    assert (
        excerpt("a title\n\nwaits 5h\n\nnotes\n\nmore\n", "...\n\nwaits 4h\n") == "...\n\nwaits 5h\n\n...\n"
    )
    assert excerpt("error\n[exit 2]\n", "...\n") == "error\n[exit 2]\n"


def test_times_may_differ_but_not_ids_or_sizes():
    shown = without_times("1 running 0s 10G until Mon 04 Jan 18:48 (in 02:59:32)")
    assert shown == without_times("1 running  1m 05s 10G until Tue 05 Jan 00:03 (in 1-02:00:00)")
    assert shown != without_times("2 running 0s 10G until Mon 04 Jan 18:48 (in 02:59:32)")
    assert shown != without_times("1 running 0s 20G until Mon 04 Jan 18:48 (in 02:59:32)")


@each_page
def test_links_lead_to_a_page_and_a_heading(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\((docs/[\w/-]+\.md)\)", prose(ROOT / "README.md").partition("## Manual")[2])
    assert sorted(listed) == sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))


def test_the_architecture_names_every_package():
    layout = prose(ROOT / "ARCHITECTURE.md").partition("## Packages")[2]
    packages = [path.parent.name for path in (ROOT / "src/slotwise").glob("*/__init__.py")]
    assert [name for name in packages if f"`{name}`" not in layout] == []


@each_page
def test_commands_in_a_page_exist_and_take_their_flags(page):
    indented = re.findall(r"^    .*", prose(page), re.M)
    shell = "\n".join([*indented, *texts(page, "sh")]).replace("\\\n", "")
    for arguments in calls(re.sub(r"(?<=\S) +(?=--)", " ", shell).replace(" ...", "")):
        parse(arguments)


@each(WRITTEN)
def test_commands_and_flags_in_sentences_exist(page):
    quoted = re.findall(r"`([^`]+)`", prose(page).replace("\n", " "))
    for arguments in calls("\n".join(quoted)):
        if arguments:
            parse(arguments, resilient_parsing=not any(word.startswith("-") for word in arguments))
    known = {
        flag for command in commands() for each in command.params for flag in each.opts + each.secondary_opts
    }
    flags = {flag for text in quoted for flag in re.findall(r"^--[\w-]+", text)}
    assert flags - known - {"--help", "--version"} - OTHERS_FLAGS == set()


def test_commands_in_help_exist_and_take_their_flags():
    found = [arguments for command in commands() for arguments in calls(command.help)]
    assert len(found) > 50
    for arguments in found:
        parse(arguments)


@each_page
def test_python_examples_name_real_functions_and_keywords(page):
    nodes = (node for block in texts(page, "python") for node in ast.walk(ast.parse(block)))
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        if name := re.fullmatch(r"slotwise\.(\w+)", ast.unparse(call.func)):
            keywords = {keyword.arg: None for keyword in call.keywords}
            inspect.signature(getattr(slotwise, name[1])).bind(*call.args, **keywords)


@each_page
def test_toml_examples_are_cluster_files(page, tmp_path):
    for number, block in enumerate(texts(page, "toml")):
        path = tmp_path / f"{number}.toml"
        path.write_text(block)
        assert read_cluster_file(path, {}, None, this_host).cluster(8)
