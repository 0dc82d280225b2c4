"""The commands: Slotwise's from Click, and Slurm's from their tables of options."""

import re
from collections.abc import Iterable, Iterator, Mapping
from inspect import cleandoc, unwrap
from typing import Final

import click

from slotwise.cli import app, glue

from .markdown import anchor, code, names, paragraphs, series, table
from .results import link_to_result
from .source import definition, filled, required, value_of

_SHARED: Final = {
    "The flags of a job": "cli.options.job",
    "The flags of a history": "cli.options.history_source",
    "The flags of a replay": "cli.replays._cluster_and_policy",
    "The flags of a snapshot": "cli.options.source",
}
"""These are described once, and not with each command."""
_CONTEXT: Final = click.Context(app._slotwise)


def every_command() -> Iterator[tuple[str, click.Command]]:
    """Each with the words that call it."""
    for name in app.COMMANDS:
        yield f"slotwise {name}", (command := app._load(name))
        if isinstance(command, click.Group):
            yield from ((f"slotwise {name} {word}", each) for word, each in command.commands.items())
    yield glue.PROVIDER, glue._provider


def index() -> str:
    rows = [
        (group, f"[`{name}`](#slotwise-{name})", app._load(name).get_short_help_str(200))
        for group, names in app.GROUPS.items()
        for name in names
    ]
    return table(["To", "Command", "What it does"], rows)


def shared_flags() -> str:
    return paragraphs(
        *(
            paragraphs(f"## {title}", _flag_table(_flags_in(path)), definition(path).doc.partition("\n\n")[2])
            for title, path in _SHARED.items()
        )
    )


def commands() -> str:
    return paragraphs(*(_command(call, command) for call, command in every_command()))


def _command(call: str, command: click.Command) -> str:
    assert command.callback
    shown, _, further = cleandoc(required(command.help, call)).partition("\f")
    own, shared = _flags(command), []
    for title, path in _SHARED.items():
        if (flags := _flags_in(path)).items() <= own.items():
            own = {flag: meaning for flag, meaning in own.items() if flag not in flags}
            shared.append(f"[{title.lower()}]({anchor(title)})")
    further += f"\n\nIt also takes {series(shared)}." if shared else ""
    if own.pop("`--json`", None) and "`--json` prints" not in further:
        further += f"\n\n`--json` prints {required(link_to_result(call), f'the JSON of {call}')}."
    return paragraphs(
        f"## {call}",
        f"`{' '.join([call, *command.collect_usage_pieces(_CONTEXT)])}`",
        *(each for each in shown.split("\n\n") if not each.startswith("\b")),  # no test can run the examples
        _flag_table(own),
        filled(further, unwrap(command.callback).__module__.removeprefix("slotwise.")),
    )


def _flags(command: click.Command) -> dict[str, str]:
    flags = {}
    for option in (each for each in command.params if isinstance(each, click.Option) and not each.hidden):
        spellings = sorted([*option.opts, *option.secondary_opts], key=lambda name: name[1] != "-")
        spellings[0] += "" if option.is_flag else f" {option.make_metavar(_CONTEXT)}"
        meaning = required(option.help, f"{command.name} {spellings[0]}")
        if type(option.default) in (int, float, str) and "default" not in meaning.lower():
            meaning += f" The default is `{option.default}`."
        flags[code(spellings)] = meaning
    return flags


def _flags_in(decorator: str) -> dict[str, str]:
    return _flags(click.command()(value_of(decorator)(lambda: None)))


def _flag_table(flags: Mapping[str, str]) -> str:
    return table(["Flag", "Meaning"], flags.items())


# Slurm's commands, whose tables are those of `common.getopt`


def slurm_options(words: str, entries: Iterable[str]) -> str:
    spellings = sorted(entry.rstrip(":").split("|") for entry in entries)
    options = ("/".join("-" * min(len(name), 2) + name for name in each) for each in spellings)
    return f"{words} {names(options)}."


def slurm_reasons(heading: str, reasons: Mapping[str, str]) -> str:
    by_reason: dict[str, list[str]] = {}
    for entry, why in reasons.items():
        by_reason.setdefault(why, []).append("--" + re.split("[|:]", entry)[0])
    rows = [(code(options), f"{why[0].upper()}{why[1:]}.") for why, options in by_reason.items()]
    return table([heading, "Reason"], rows)
