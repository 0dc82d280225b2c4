"""What each page of the reference has, in its order."""

import ast
from pathlib import Path
from typing import Final

from . import api, commands, results, settings
from .markdown import names, paragraphs, unwrapped
from .source import sections, tree, value_of

FOLDER: Final = Path(__file__).parents[1] / "reference"
_NOTE: Final = "<!-- `make docs` writes this page from the docstrings in src/. Edit those. -->"


def pages() -> dict[str, str]:
    """By the name of the file."""
    made = {
        "commands.md": _commands(),
        "slurm-commands.md": _slurm_commands(),
        "settings.md": _settings(),
        "scenarios.md": _scenarios(),
        "pilots.md": _pilots(),
        "json.md": _json(),
        "python.md": _python(),
        "formats.md": _formats(),
        "configs.md": _configs(),
        "live.md": _live(),
        "glue.md": _glue(),
    }
    return {name: unwrapped(paragraphs(_NOTE, *parts)) + "\n" for name, parts in made.items()}


def _commands() -> list[str]:
    return [
        "# Commands",
        "`slotwise COMMAND --help` also has examples. [Slurm's commands](slurm-commands.md) and"
        " [the keys of a scenario](scenarios.md) have their own pages, as do [pilots](pilots.md).",
        commands.index(),
        sections("common.quantities", "queue.task_ids", "cli.output"),
        commands.shared_flags(),
        commands.commands(),
    ]


def _slurm_commands() -> list[str]:
    def table(path: str) -> set[str]:
        entries = value_of(path)
        return set(entries.split() if isinstance(entries, str) else entries)

    def refused(module: str) -> str:
        return commands.slurm_reasons("Refused", value_of(module))

    def query(name: str, has_refusals: bool = False) -> str:
        module = f"slurm_cli.{name}"
        taken = commands.slurm_options("It takes", table(f"{module}._OPTIONS"))
        return paragraphs(sections(module), taken, refused(f"{module}._REFUSED") if has_refusals else "")

    options = "queue.sbatch.options"
    of_any_job = table(f"{options}.OF_ANY_JOB")
    of_srun = table("slurm_cli.srun._OPTIONS") - of_any_job - table("slurm_cli.srun._REFUSED")
    return [
        "# Slurm's commands over the queue",
        "[`slotwise slurm-commands`](commands.md#slotwise-slurm-commands) writes these programs. They have"
        " the options, formats, messages and exit codes of Slurm 24.11 on one node, so Slurm's manual"
        " applies. An option that would change the result and cannot be honoured is refused by name.",
        sections("queue.sbatch.job"),
        commands.slurm_options("`sbatch` and `srun` honour", table(f"{options}.HONOURED")),
        commands.slurm_options("`sbatch` also takes", table(f"{options}.OF_SBATCH") - of_any_job),
        commands.slurm_options("Both ignore", table(f"{options}.IGNORED")),
        commands.slurm_reasons("Only a notice", value_of(f"{options}.NOTED")),
        refused(f"{options}.REFUSED"),
        sections("queue.patterns", "queue.sbatch.variables", "queue.sbatch.environment"),
        sections("queue.client.directives", "slurm_cli.srun"),
        commands.slurm_options("It also takes", of_srun),
        refused("slurm_cli.srun._REFUSED"),
        sections("slurm_cli.listing"),
        query("squeue", has_refusals=True),
        query("sacct", has_refusals=True),
        query("sinfo"),
        query("scancel", has_refusals=True),
        query("scontrol"),
        sections("slurm_cli"),
    ]


def _settings() -> list[str]:
    headings = list(settings.TABLES)
    demands = headings.index("`[pilots.file]`")
    return [
        "# Settings",
        "`--cluster` takes a slotwise.toml, as described here, or [another program's file](configs.md)."
        " One slotwise.toml drives both a replay and the queue. [Scenarios](scenarios.md) have further keys,"
        " and [environment variables](#environment-variables) come last.",
        sections("formats.settings.document", "queue.config_file"),
        settings.tables(*headings[:demands]),
        sections("slurm.pilots", "htcondor.pilot_site", "pilots.demand"),
        settings.tables(*headings[demands:]),
        sections("pilots.discovery", "cli", "queue.server.programs", "common.secrets"),
    ]


def _scenarios() -> list[str]:
    return [
        "# Scenarios",
        "These are the keys of `--vs` and `--assume`, and the figures that `compare` and `plan` rank by.",
        sections("inputs.scenarios", "inputs.job_changes", "inputs.long_jobs", "inputs.costs"),
        sections("inputs.unused_settings", "simulator.figures", "inputs.job_groups"),
    ]


def _pilots() -> list[str]:
    return [
        "# Pilots in detail",
        "[The guide](../pilots.md) comes first, and [Settings](settings.md#pilots) has every key.",
        sections("pilots.tunnel", "pilots.installation", "pilots.agent.environment"),
        sections("pilots.rules", "pilots.tracker"),
    ]


def _json() -> list[str]:
    return [
        "# JSON",
        "[Each command](commands.md) names what its `--json` prints. Durations are seconds, times are"
        " Unix seconds, sizes are MB, and shares run from 0 to 1. A figure that cannot be known is null. Rows"
        " are a list of objects.",
        results.json_types(),
    ]


def _python() -> list[str]:
    return [
        "# Python",
        "All of these are typed, and come with `import slotwise`.",
        sections("api"),
        "## Functions",
        api.functions(),
        "## Classes and errors",
        api.classes(),
        "## The attributes of results",
        "Each key that has a type in [JSON](json.md) is an attribute too, with a frame for rows. These are"
        " the other attributes.",
        results.python_attributes(),
    ]


def _formats() -> list[str]:
    return [
        "# Formats",
        "This page has the histories that Slotwise reads, and the files that it writes. Other pages have"
        " [slotwise.toml](settings.md), [the configs of Slurm, HTCondor, Maui and DUCC](configs.md),"
        " [what is read of a live cluster](live.md), and [GLUE](glue.md).",
        sections(
            "inputs.histories", "common.files", "inputs.warm_start", "inputs.period", "inputs.inference"
        ),
        sections("formats.history", "formats.requests", "formats.table.cells", "formats.table.files"),
        sections("formats.table.header", "slurm.export", "slurm.sacct.reader", "slurm.sacct.jobs"),
        sections("htcondor.history", "htcondor.history.jobs", "formats.swf"),
        sections("formats.maui.workload", "formats.maui.writer", "queue.client.history"),
        sections("formats.anonymizing", "simulator.schedule", "report.html", "formats.snapshot_file"),
        sections("queue.home", "pilots.ledger"),
    ]


def _configs() -> list[str]:
    return [
        "# Other programs' configs",
        "Slotwise reads these files as they are, and names the settings that it ignores.",
        sections("slurm.conf.config", "slurm.conf.ignored", "slurm.conf.overrides", "slurm.conf.exports"),
        sections("slurm.policy", "slurm.conf.layout", "slurm.conf.accounting", "slurm.conf.events"),
        sections("inputs.reconcile_slurm"),
        sections("htcondor.config.reader", "htcondor.config.versions", "htcondor.config.slot_types"),
        sections("formats.maui.config", "formats.maui.policy", "formats.ducc.reader"),
    ]


def _live() -> list[str]:
    return [
        "# Live clusters and machines",
        "This is what `showbf`, `when`, `why`, `glue` and `snapshot` read of a cluster, as an ordinary user,"
        " and what the queue reads of its GPUs.",
        sections("slurm.live", "slurm.live.hidden", "htcondor.live"),
        sections("queue.gpu_tools.nvidia", "queue.gpu_tools.amd", "queue.server.gpu_health"),
    ]


def _glue() -> list[str]:
    dicts = (node for node in ast.walk(tree("infoprovider.attributes")) if isinstance(node, ast.Dict))
    keys = sorted({str(key.value) for node in dicts for key in node.keys if isinstance(key, ast.Constant)})
    return [
        "# GLUE",
        "[`glite-info-dynamic-condor`](commands.md#glite-info-dynamic-condor) prints the changing attributes"
        " of a site's static files. [`slotwise glue`](commands.md#slotwise-glue) prints those too, or a"
        " complete tree.",
        sections("infoprovider.condor_conf", "infoprovider.attributes"),
        f"For GLUE 1.3 it prints {names(key for key in keys if key.startswith('Glue'))}.",
        f"For GLUE 2.0 it prints {names(key for key in keys if key.startswith('GLUE2'))}.",
        sections("infoprovider.queues", "infoprovider.tree"),
    ]
