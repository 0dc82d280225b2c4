"""Puts the commands together, and turns bad input into a message and an exit code.

Each command has a module in `commands`, most of them of the same name. Only the one that is asked
for is imported, and it imports the API when it runs, so help never waits for Polars.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Final

import click

import slotwise
from slotwise.cli import INTERRUPTED
from slotwise.cli.terminal import printable, warn

GROUPS: Final = {
    "Run": (
        *("run", "submit", "status", "wait", "logs", "cancel", "hold", "release", "retry", "forget"),
        *("reserve", "history", "server"),
    ),
    "Grow": ("pilots",),
    "Rehearse": ("replay", "stats", "compare", "tune", "convert"),
    "Look": ("showbf", "when", "why", "snapshot", "glue"),
    "Describe": ("slots", "classes"),
}
COMMANDS: Final = tuple(name for names in GROUPS.values() for name in names)
_MODULES: Final = {"reserve": "submit"} | dict.fromkeys(
    ("cancel", "hold", "release", "retry", "forget"), "changes"
)
BAD_INPUT: Final = 2
UNREACHABLE: Final = 3
CLOSED_PIPE: Final = 141
"""What a shell reports for any other program whose reader went away."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return _load(cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] == "help":
            args = [*args[1:], "--help"]
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:  # Click suggests only commands that are loaded
            raise click.NoSuchCommand(error.command_name, possibilities=COMMANDS, ctx=ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:8}", _load(name).get_short_help_str(100)) for name in names])

    def invoke(self, ctx: click.Context) -> None:
        with exit_codes(ctx, "slotwise"):
            super().invoke(ctx)


def _load(name: str) -> click.Command:
    module = import_module(f"slotwise.cli.commands.{_MODULES.get(name, name)}")
    command: click.Command = getattr(module, name)
    return command


@contextmanager
def exit_codes(ctx: click.Context, program: str) -> Iterator[None]:
    try:
        yield
    except click.UsageError as error:  # it may quote the name of a file that the shell filled in
        if error.message.replace("\n", "").isprintable():
            raise
        raise click.UsageError(printable(error.format_message()), error.ctx) from None
    except slotwise.InputError as error:
        warn(f"{program}: {error}")
        ctx.exit(BAD_INPUT)
    except slotwise.UnreachableError as error:
        warn(f"{program}: {error}")
        ctx.exit(UNREACHABLE)
    except MemoryError:
        warn(f"{program}: there is not enough memory for this input")
        ctx.exit(BAD_INPUT)
    except BrokenPipeError:
        ctx.exit(CLOSED_PIPE)
    except KeyboardInterrupt:
        ctx.exit(INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(
    slotwise.__version__,
    message=f"slotwise %(version)s ({'compiled' if slotwise.COMPILED else 'interpreted'})",
    help="Show the version, and whether the engine is compiled.",
)
def _slotwise() -> None:
    """A batch scheduler that can be rehearsed.

    \b
    To run a job on this machine:   slotwise submit -- COMMAND
    To replay a generated example:  slotwise replay
    To ask what if, on a Slurm:     slotwise compare --from slurm --vs nodes=+20
    For flags and examples:         slotwise COMMAND --help
    """


def run(arguments: list[str]) -> None:
    _slotwise(arguments, prog_name="slotwise")
