"""What `--report` and `--fairness` add to a replay, the size of a report, and the time of `stats`."""

from bench.measure import SLOTWISE, report, time_commands
from bench.replay import BLUE, generated_inputs


def html(scratch):
    page = scratch / "report.html"
    for name, jobs, rounds in (("1M", 1_000_000, 3), ("10M", 10_000_000, 1)):
        replay = generated_inputs(scratch, jobs)
        without, with_report = time_commands(replay, [*replay, "--report", page], rounds=rounds)
        report(f"The report of {name} jobs, time added", with_report.seconds - without.seconds, "s")
        report(f"The report of {name} jobs, size", page.stat().st_size / 1e6, "MB", at_most=8)
        if jobs == 1_000_000:
            without, with_dues = time_commands(replay, [*replay, "--fairness"], rounds=rounds)
            report(f"--fairness on {name} jobs, time added", with_dues.seconds - without.seconds, "s")


def stats(_scratch):
    """The period's report, without and with the replays that mend its largest waste."""
    alone, mended = time_commands([SLOTWISE, "stats", BLUE, "--no-what-if"], [SLOTWISE, "stats", BLUE])
    report("stats on SDSC-BLUE, with --no-what-if", alone.seconds, "s", f"{alone.megabytes:.0f} MB")
    report("The same with its what-if", mended.seconds, "s", f"{mended.megabytes:.0f} MB")
