"""The `slotwise` command, which finds each subcommand in the module of its subject.

Only the module that is asked for is imported, and a command imports the API and its page when it runs,
so help never waits for Polars.
"""

from importlib import import_module
from typing import Final

import click

import slotwise
from slotwise.cli.output import exit_codes

GROUPS: Final = {
    "Run": (
        *("run", "submit", "exec", "status", "wait", "logs", "cancel", "hold", "release", "update"),
        *("retry", "forget", "reserve", "history", "server"),
    ),
    "Run as Slurm would": ("slurm-commands",),
    "Grow": ("pilots",),
    "Rehearse": ("replay", "stats", "explain", "compare", "plan", "tune", "convert", "export"),
    "Look": ("showbf", "when", "why", "snapshot", "glue"),
    "Describe": ("slots", "classes"),
}
COMMANDS: Final = tuple(name for names in GROUPS.values() for name in names)
_MODULES: Final = {
    "submit": ("submit", "reserve"),
    "jobs": ("status", "cancel", "hold", "release", "update", "retry", "forget", "history"),
    "following": ("run", "wait", "logs"),
    "attached": ("exec",),
    "server": ("server",),
    "slurm_commands": ("slurm-commands",),
    "pilots": ("pilots",),
    "replays": ("replay", "stats", "explain", "convert", "export"),
    "what_ifs": ("compare", "tune"),
    "plans": ("plan",),
    "advice": ("showbf", "when", "why", "snapshot"),
    "glue": ("glue",),
    "configs": GROUPS["Describe"],
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in COMMANDS else None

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
    [module] = (module for module, names in _MODULES.items() if name in names)
    command: click.Command = getattr(import_module(f"slotwise.cli.{module}"), name.replace("-", "_"))
    return command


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
