"""Turns each scenario into the history, cluster and load that are replayed for it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from os.path import expanduser
from typing import Any, Final, NamedTuple

from slotwise.api.rehearsing import refuse_unused, replay_on, unused_in_slurm
from slotwise.common.files import StrPath
from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.inputs import node_counts
from slotwise.inputs.fitting import NO_NODES, absent_credentials, absent_resources
from slotwise.inputs.relative import changed, is_relative, look_up, new_count, number
from slotwise.inputs.scenario_text import parse_scenario
from slotwise.inputs.site import ClusterSource, Since, Site, as_overrides
from slotwise.inputs.unused_settings import missing_fact, unused_change
from slotwise.model.cluster import Cluster
from slotwise.model.resources import CPUS
from slotwise.report.results import Replay
from slotwise.simulator.experiment import Side

ScenarioSource = str | Mapping[str, Any]
"""As typed after --vs, or the same keys and values in a dict."""

LOADS: Final = (0.01, 100)
_OWN_KEYS: Final = ("name", "cluster", "classes", "procs", "policy", "load", "nodes")
_OUTSIDE_REPLAY: Final = {
    "queue": "it applies to jobs as they are submitted, and a replay takes them as they ran",
    **dict.fromkeys(("pilots", "sites"), "a replay has no pilots; use `slotwise pilots simulate`"),
    "maui": "it says how the history is read, which is done once; give it to --set",
}


class Options(NamedTuple):
    """What `replay` would be given, in the order in which Site takes it."""

    cluster: ClusterSource | None
    procs: int | None
    policy: None
    settings: dict[str, str]
    """The policy's name is among them."""
    classes: StrPath | None
    since: Since | None


class Draft(NamedTuple):
    name: str
    settings: dict[str, str]


class Setup(NamedTuple):
    side: Side
    notices: tuple[str, ...]
    ignored: tuple[str, ...]
    """Sentences on the settings that never reached the cluster."""
    unused: dict[str, str]
    """By key, why its slurm.conf makes no use of a setting."""
    reading: object
    """How its maui.cfg would have the history read."""


def draft(source: ScenarioSource) -> Draft:
    if not isinstance(source, str | Mapping):
        raise InputError(f"a scenario is a text such as 'policy=sjf' or a dict, not {type(source).__name__}")
    if isinstance(source, Mapping) and any(isinstance(each, Cluster | None) for each in source.values()):
        raise InputError("a scenario's values are texts, numbers or paths")
    with blaming(str(source)):
        typed = parse_scenario(source) if isinstance(source, str) else as_overrides(None, source)
    settings = {key.lower() if key.lower() in _OWN_KEYS else key: value for key, value in typed.items()}
    name = settings.pop("name", "") or " ".join(f"{key}={value}" for key, value in settings.items())
    if not settings:
        raise InputError("a scenario needs a change, as in --vs 'policy=sjf' or --vs 'nodes=+20'")
    return Draft(name, settings)


@contextmanager
def blaming(scenario: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"--vs {scenario[:200]!r}: {str(error).removeprefix('--set ')}") from None


def set_up(history: History, baseline: Options, settings: Mapping[str, str]) -> Setup:
    """First come other files and plain values. Relative values and counts start from what those give."""
    given = {"policy.name" if key == "policy" else key: value for key, value in settings.items()}
    load = _load(given.pop("load", "1"))
    filed = _with_files(baseline, given.pop("cluster", None), given.pop("classes", None))
    counts = {key: given.pop(key) for key in list(given) if node_counts.is_key(key)}
    procs = given.pop("procs", None)
    relative = {key: given.pop(key) for key in list(given) if is_relative(given[key])}
    options = filed._replace(settings=filed.settings | given)
    if counts or procs is not None or relative:
        site = Site(*options)
        _, cluster, _ = site.for_replay(history)
        found = {key: _absolute(site, cluster, key, value) for key, value in relative.items()}
        of_file, counts = node_counts.as_settings(counts, site, cluster, Site(*filed))
        procs_then = options.procs if procs is None else _procs(cluster, history, procs)
        options = options._replace(settings=options.settings | found | of_file, procs=procs_then)
    setup = _set_up(history, Site(*options), counts, load)
    return setup._replace(notices=setup.notices + node_counts.hints(settings, setup.side.cluster))


def replay_with(history: History, options: Options) -> Replay:
    """What `replay` gives, but that no setting is refused as unused."""
    site = Site(*options)
    return replay_on(site, *site.for_replay(history))


def refuse_ignored(
    history: History, options: Options, baseline: Setup, settings: Mapping[str, str], setup: Setup
) -> None:
    """Refuse a scenario with a setting that the replay would not use."""
    for key in settings:
        if reason := _OUTSIDE_REPLAY.get(key.partition(".")[0].lower()) or missing_fact(key, setup.side):
            raise InputError(f"{key} would change nothing: {reason}")
    refuse_unused({key: reason for key, reason in setup.unused.items() if key in settings})
    files = {key: value for key, value in settings.items() if key in ("cluster", "classes")}
    is_other_file = any(path != str(getattr(options, key)) for key, path in files.items())
    if is_other_file and setup.side.is_same(baseline.side):
        raise InputError(
            "it would change nothing: the file differs from the baseline's in nothing that is modelled"
        )
    # A file may hold anything, as the baseline's may. What is typed beside it is checked.
    if files == settings:
        return
    if files:
        with suppress(InputError):
            baseline = set_up(history, options, files)
    if setup.reading != baseline.reading:
        raise InputError(f"it would change nothing: {_OUTSIDE_REPLAY['maui']}")
    ignored = [each for each in setup.ignored if each not in baseline.ignored]
    if problem := next(iter(ignored), None) or unused_change(baseline.side, setup.side):
        raise InputError(problem.removesuffix("."))


def _set_up(history: History, site: Site, counts: Mapping[str, str], load: float) -> Setup:
    history, cluster, assumed = site.for_replay(history)
    for key, value in counts.items():
        cluster, notices = node_counts.resized(cluster, key, value)
        assumed += notices
    if not cluster.total(CPUS):
        raise InputError("the cluster has no cpus available")
    typed = [each for each in site.ignored() if each.line is None and not site.slurm]
    ignored = [f"{each.parameter} is ignored: {each.reason}." for each in typed]
    absent = (*absent_credentials(cluster.policy, history.jobs), *absent_resources(cluster))
    notices = (*history.notices, *assumed, *absent, *ignored)
    ignored += [notice for notice in assumed if notice.startswith(NO_NODES)]
    reading = look_up(site.settings, "maui") if site.maui_parameters else None
    return Setup(
        Side(history, cluster, load), notices, tuple(ignored), unused_in_slurm(site, cluster), reading
    )


def _load(value: str) -> float:
    if is_relative(value, is_count=True):
        load = changed("load", 1.0, value)
    else:
        load = number("load", value.rstrip("x%")) / (100 if value.endswith("%") else 1)
    if not LOADS[0] <= load <= LOADS[1]:
        raise InputError(f"load must be from {LOADS[0]} to {LOADS[1]} times the history's, not {load:g}")
    return load


def _with_files(options: Options, cluster: str | None, classes: str | None) -> Options:
    """A file with nodes also replaces the baseline's --procs."""
    if "" in (cluster, classes):
        raise InputError(f"{'cluster' if cluster == '' else 'classes'}= needs the name of a file")
    if cluster is not None:
        path = expanduser(cluster)  # noqa: PTH111 - never raises
        has_nodes = options.procs and Site(path).has_nodes
        options = options._replace(cluster=path, procs=None if has_nodes else options.procs)
    return options if classes is None else options._replace(classes=expanduser(classes))  # noqa: PTH111


def _absolute(site: Site, cluster: Cluster, key: str, value: str) -> str:
    policy = cluster.policy
    in_force: dict[str, object] = {"policy": policy, "priority": policy.priority}
    if policy.slurm:
        from slotwise.slurm.conf.spelling import settings_of

        numbers = {k.lower(): int(text) for k, text in settings_of(policy.slurm).items() if text.isdecimal()}
        in_force = {**numbers, "schedulerparameters": numbers}
    for present in (look_up(in_force, key), look_up(site.settings, key)):
        if isinstance(present, int | float) and not isinstance(present, bool):
            return str(changed(key, present, value))
    near = get_close_matches(key.lower(), {"nodes", "procs", "load"} - {key.lower()}, n=1)
    advice = f"did you mean {near[0]}?" if near else "check the key, or give the new value"
    raise InputError(f"{key} has no number in the baseline for {value} to start from; {advice}")


def _procs(cluster: Cluster, history: History, value: str) -> int:
    """As in a replay, a queue's own machine can be given another size."""
    if not (cluster.is_pool or (history.cluster and history.cluster.nodes == cluster.nodes)):
        raise InputError("the cluster has nodes, so procs cannot set its size; write nodes=+20 or nodes=+10%")
    return new_count("procs", cluster.total(CPUS), value)
