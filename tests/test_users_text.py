"""Users' text cannot steer a terminal, and no job's name or command reaches a report."""

import json
import re

import polars as pl
import pytest

from tests.report.reading import Read

CONTROLS = "\x1b]0;x\x07\x9b2J\x08\u202e"


@pytest.fixture
def hostile(tmp_path, monkeypatch):
    """Every name has control characters, as have the file's, a column's and a value that is refused."""
    monkeypatch.chdir(tmp_path)
    names = [f"{n % 2}{CONTROLS}" for n in range(24)]
    jobs = pl.DataFrame(
        dict.fromkeys(("user", "group", "account", "class", "partition", "qos", CONTROLS), names)
    )
    number = pl.int_range(pl.len())
    jobs = jobs.with_columns(job_id=pl.format("{}{}", number, "user"), submit=number, start=100 * number)
    cpus = pl.when(number == 22).then(99).otherwise(4)
    run = pl.when(number == 23).then(pl.lit(CONTROLS)).otherwise(pl.lit("100"))
    jobs.with_columns(run=run, cpus=cpus, limit=200).write_csv(f"jobs{CONTROLS}.csv")
    tables = [f"[partitions.{json.dumps(name)}]\nnodes = 'n'\n" for name in names[:2]]
    tables += [f"[classes.{json.dumps(name)}]\npolicy = 'FIXED_SHARE'\n" for name in names[:2]]
    (tmp_path / "site.toml").write_text("[nodes.n]\ncpus = 4\n" + "".join(tables))
    return f"jobs{CONTROLS}.csv"


@pytest.mark.parametrize(
    "command",
    [
        "replay {jobs} --cluster site.toml",
        "stats {jobs}",
        "stats {jobs} --json",
        "explain {jobs} --cluster site.toml --rules-out {name}.toml",
        "compare {jobs} --cluster site.toml --vs {name}:nodes=+1 --shakes 1",
        "tune {jobs} --procs 4",
        "convert {jobs} {name}.swf",
        "classes site.toml",
        "showbf --from {jobs} --cluster site.toml --at 5000",
        "when --from {jobs} --cluster site.toml --at 50 -c 1 -t 1h -p 0{name}",
        "why 31{name} --from {jobs} --cluster site.toml --at 50",
        "snapshot {name}.json --from {jobs} --cluster site.toml --at 50",
        "replay {jobs} --set {name}=1",
        "replay {jobs} --{name}",
        "replay {jobs} {name}",
        "stats {jobs} --grid {name}",
        "{name}",
    ],
)
def test_no_control_character_reaches_the_terminal(cli, hostile, command):
    outcome = cli(*(word.format(jobs=hostile, name=CONTROLS) for word in command.split()))
    shown = outcome.out + outcome.err
    assert re.search(r"\\x1b|\\u001b", shown), shown
    assert shown.replace("\n", "").isprintable()


SACCT = """\
JobID|JobName|User|Submit|Start|End|NCPUS|State|SubmitLine
1|secret|ann|100|100|200|1|COMPLETED|sbatch secret
2|secret|ann|110|150|210|1|COMPLETED|sbatch secret
3|secret|ann|secret|120|220|1|COMPLETED|sbatch secret
4|secret|ann|130
5|secret|ann|140|140|240|99|COMPLETED|sbatch secret
"""
TABLE = "job_id,name,submit,start,run,cpus,command\n1,secret,0,0,9,1,secret\n2,secret,1,5,9,1,secret\n"
TABLE += "3,secret,secret,1,9,1,secret\n4,secret,2,2,9,99,secret\n"


@pytest.mark.parametrize("history", [SACCT, TABLE], ids=["sacct", "table"])
@pytest.mark.parametrize("command", ["replay", "stats", "explain", "tune", "compare --vs procs=99"])
def test_no_name_or_command_reaches_a_report(cli, tmp_path, history, command):
    (path := tmp_path / "jobs.txt").write_text(history)
    outcome = cli(*command.split(), path, "--procs", 4, "--report", tmp_path / "out.html")
    assert outcome.code == 0, outcome.err
    read = Read(tmp_path / "out.html")
    assert "(first at line 4)" in read.text
    assert "secret" not in read.text + json.dumps(read.charts)
