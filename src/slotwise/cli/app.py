"""Puts the commands together, and turns bad input into a message and an exit code.

Each command is the function of the same name in a module of `commands`. Only the one that is asked
for is imported, and it imports the API when it runs, so help never waits for Polars.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Annotated, Final

import typer

import slotwise
from slotwise.cli.terminal import show_text, warn

COMMANDS: Final = ("replay", "stats", "convert")
BAD_INPUT: Final = 2
CLOSED_PIPE: Final = 141
"""What a shell reports for any other program whose reader went away."""


def run(arguments: list[str]) -> None:
    app = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        no_args_is_help=True,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_slotwise)
    for name in [name for name in arguments[:1] if name in COMMANDS] or COMMANDS:
        command = getattr(import_module(f"slotwise.cli.commands.{name}"), name)
        app.command()(_exit_codes()(command))
    app(arguments, prog_name="slotwise")


@contextmanager
def _exit_codes() -> Iterator[None]:
    try:
        yield
    except slotwise.InputError as error:
        warn(f"slotwise: {error}")
        raise typer.Exit(BAD_INPUT) from None
    except BrokenPipeError:
        raise typer.Exit(CLOSED_PIPE) from None


def _show_version(wanted: bool) -> None:
    if wanted:
        show_text(f"slotwise {slotwise.__version__} ({'compiled' if slotwise.COMPILED else 'interpreted'})\n")
        raise typer.Exit


def _slotwise(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_show_version,
            is_eager=True,
            help="Show the version, and whether the engine is compiled.",
        ),
    ] = False,
) -> None:
    """A batch scheduler that can be rehearsed.

    To see it at work on a generated example, run: slotwise replay
    """
