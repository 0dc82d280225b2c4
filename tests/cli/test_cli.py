import polars as pl
import pytest

import slotwise

PINNED_KEYS = {"jobs", "skipped", "mean_wait", "max_wait", "mean_bounded_slowdown", "utilization"}


def test_version_says_whether_the_engine_is_compiled(cli):
    outcome = cli("--version")
    assert outcome.code == 0
    assert ("compiled" in outcome.out, "interpreted" in outcome.out) == (
        slotwise.COMPILED,
        not slotwise.COMPILED,
    )


@pytest.mark.parametrize("command", ["replay", "stats", "convert"])
def test_help_gives_examples(cli, command):
    assert command in cli("--help").out
    assert f"slotwise {command} trace.swf.gz" in cli(command, "--help").out


def test_replay_json(cli, small_swf):
    document = cli("replay", small_swf, "--json").json
    assert (document["jobs"], document["mean_wait"], document["max_wait"]) == (3, 30, 90)
    assert document["mean_bounded_slowdown"] == pytest.approx((1 + 2.8 + 1) / 3)
    assert document["utilization"] == pytest.approx(330 / (4 * 100))
    assert (document["first_submit"], document["last_end"]) == (1_000_000_000, 1_000_000_150)
    assert list(document["skipped"].values()) == [1, 1]
    assert sorted(each["first_line"] for each in document["skipped_details"].values()) == [6, 7]
    assert [job["job_id"] for job in document["never_run"]] == [5]


@pytest.mark.parametrize("flags", [["--policy", "fcfs"], ["--set", "policy.name=fcfs"]])
def test_the_policy_can_be_chosen(cli, small_swf, flags):
    document = cli("replay", small_swf, "--json", *flags).json
    assert (document["policy"]["name"], document["max_wait"]) == ("fcfs", 130)


def test_procs_sets_the_machine(cli, small_swf):
    document = cli("replay", small_swf, "--procs", 20, "--json").json
    assert (document["machine"]["cpus"], document["jobs"], document["max_wait"]) == (20, 4, 0)


def test_stats_json(cli, small_swf):
    document = cli("stats", small_swf, "--json").json
    assert document.keys() >= PINNED_KEYS
    assert (document["jobs"], document["max_wait"], sum(document["skipped"].values())) == (3, 130, 2)
    assert document["profile"]["limit_accuracy"] == pytest.approx(530 / 760)
    assert document["profile"]["efficiency"] is None


@pytest.mark.parametrize(("name", "read"), [("jobs.csv", pl.read_csv), ("jobs.parquet", pl.read_parquet)])
def test_jobs_out(cli, small_swf, tmp_path, name, read):
    assert cli("replay", small_swf, "--jobs-out", tmp_path / name).code == 0
    jobs = read(tmp_path / name).select("job_id", "user", "submit", "start", "end", "cpus").cast(pl.Int64)
    assert jobs.rows() == [(1, 1, 0, 0, 100, 3), (2, 2, 10, 100, 150, 4), (3, 1, 20, 20, 50, 1)]


@pytest.mark.parametrize("name", ["out.swf", "out.trace", "out.csv", "out.parquet"])
def test_a_converted_history_replays_alike(cli, small_swf, tmp_path, name):
    assert "Wrote" in cli("convert", small_swf, tmp_path / name).out
    assert cli("replay", tmp_path / name, "--procs", 4, "--json").json["mean_wait"] == 30


def test_convert_json(cli, small_swf, tmp_path):
    document = cli("convert", small_swf, tmp_path / "plain", "--to", "csv", "--json").json
    assert document["jobs"] + sum(document["skipped"].values()) == 5
    assert len(pl.read_csv(document["out"])) == document["jobs"]


def test_the_summary_puts_the_answer_first_and_accounts_for_every_record(cli, small_swf):
    lines = [" ".join(line.split()) for line in cli("replay", small_swf).out.splitlines()]
    assert lines[:4] == [
        "small.swf: replayed under the easy policy",
        "3 jobs over 2m 30s on 4 cpus; 2 skipped",
        "",
        "Mean wait 30s",
    ]
    assert sum(line.startswith(("first at line 6", "first at line 7")) for line in lines) == 2


@pytest.mark.parametrize("command", ["replay", "stats"])
def test_reports_fit_80_columns_and_carry_no_escape_codes(cli, tmp_path, command):
    sizes = range(24)
    pl.DataFrame(
        {
            "job_id": sizes,
            "submit": 0,
            "start": 5,
            "run": [1 << size for size in sizes],
            "cpus": [1 << size // 2 for size in sizes],
            "user": ["\x1b[2J[bold]x", "a\nb", "long" * 20] * 8,
        }
    ).write_parquet(tmp_path / "odd.parquet")
    outcome = cli(command, tmp_path / "odd.parquet")
    assert r"\x1b[2J[bold]x" in outcome.out
    assert outcome.out.replace("\n", "").isprintable()
    wide = [line for line in outcome.out.split("\n") if len(line) > 80]
    assert all(line.startswith("  slotwise compare") for line in wide)  # which stays whole, to be pasted


def test_the_grid_shows_the_chosen_figure(cli, small_swf):
    lines = [line.split() for line in cli("stats", small_swf, "--grid", "wait").out.splitlines()]
    assert lines[lines.index(["cpus", "2m"]) + 1 :][:2] == [["1", "2.2m"], ["3-4", "45s"]]


@pytest.mark.parametrize("command", ["replay", "stats"])
def test_a_history_in_which_nothing_ran(cli, tmp_path, command):
    (path := tmp_path / "wide.csv").write_text("job_id,submit,run,cpus\n1,0,10,8\n")
    document = cli(command, path, "--procs", 4, "--json").json
    assert (document["jobs"], document["mean_wait"], document["utilization"]) == (0, None, None)
    assert sum(document["skipped"].values()) == 1
    assert "No job ran" in cli(command, path, "--procs", 4).out


def test_notices_go_to_stderr_beside_json(cli, tmp_path):
    (path := tmp_path / "jobs.csv").write_text("job_id,submit,run,cpus,start\n1,0,10,8,0\n")
    outcome = cli("replay", path, "--json")
    assert outcome.json["machine"]["cpus"] == 8
    assert "in use at once: 8" in outcome.err


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--procs", "0"], "--procs"),
        (["--policy", "nonsense"], "nonsense"),
        (["--set", "depth"], "KEY=VALUE"),
        (["--set", "no.such=1"], "no"),
        (["--cluster", "absent.toml"], "absent.toml"),
        (["--jobs-out", "absent/jobs.csv"], "no folder"),
        (["--jobs-out", "jobs.xlsx"], ".parquet"),
        (["--bogus"], "bogus"),
    ],
)
def test_bad_usage_exits_with_2_and_names_the_cause(cli, small_swf, flags, cause):
    outcome = cli("replay", small_swf, "--json", *flags)
    assert (outcome.code, outcome.out) == (2, "")
    assert cause in outcome.err
