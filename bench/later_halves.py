"""Predicts the later half of each public trace from the rules of the earlier half, and times `explain`."""

from dataclasses import replace

import slotwise
from bench.measure import REFERENCE, SLOTWISE, report, run, time_commands
from bench.production_site import make_site
from slotwise.formats.settings.document import as_toml
from slotwise.inputs.learned import tables_of
from slotwise.simulator.search import split_in_halves

TRACES = ("KTH-SP2", "CTC-SP2", "ALCF-Theta", "SDSC-BLUE")
EVENTS = ("outages", "size")


def path_of(trace):
    return REFERENCE / "replay" / "traces" / f"{trace}.swf.gz"


def predicted(trace, scratch):
    """The later half's trust, plain and under the rules, and its explanation. Only outages are its own."""
    earlier, later = split_in_halves(slotwise.read(path_of(trace)))
    explained = slotwise.explain(later)
    rules = [rule for rule in slotwise.explain(earlier).rules if rule.kind not in EVENTS]
    rules += [rule for rule in explained.rules if rule.kind in EVENTS]
    (scratch / "rules.toml").write_text(as_toml(tables_of(rules)))
    learned = slotwise.replay(later, cluster=scratch / "rules.toml")
    return slotwise.replay(later).trust, learned.trust, explained


def later_halves(scratch):
    errors = []
    for trace in TRACES:
        plain, learned, explained = predicted(trace, scratch)
        errors.append(100 * learned.period_error)
        shares = {cause: seconds / explained.total for cause, seconds in explained.waiting.items()}
        detail = f"plain {plain.period_error:.0%}; unexplained {shares['unexplained']:.0%}"
        report(f"Error over the fortnights of the later half of {trace}", errors[-1], "%", detail)
    report("The mean of those errors", sum(errors) / len(errors), "%", at_most=25)


def learning_speed(scratch):
    blue = slotwise.read(path_of("SDSC-BLUE"))
    slotwise.convert(replace(blue, jobs=blue.jobs.head(len(blue.jobs) // 4)), scratch / "quarter.swf")
    whole, quarter = time_commands(
        *([SLOTWISE, "explain", path] for path in (path_of("SDSC-BLUE"), scratch / "quarter.swf")), rounds=1
    )
    report("explain on SDSC-BLUE", whole.seconds, "s", f"{quarter.seconds:.1f} s on a quarter", at_most=15)
    site = make_site(scratch)
    explain, replay = (run([SLOTWISE, command, *site]).seconds for command in ("explain", "replay"))
    report("explain on the site, over a replay", explain / replay, "x", f"{explain:.1f} s", at_most=5)
    cases = {trace: [path_of(trace), "--vs", "procs=+20%"] for trace in TRACES}
    for name, arguments in (cases | {"the site": [*site, "--vs", "nodes=+20"]}).items():
        command = [SLOTWISE, "compare", *arguments]
        learned, plain = time_commands(command, [*command, "--no-learn"], rounds=1)
        detail = f"{learned.seconds:.1f} s against {plain.seconds:.1f} s"
        report(
            f"compare on {name}, with learning over without",
            learned.seconds / plain.seconds,
            "x",
            detail,
            at_most=3,
        )
