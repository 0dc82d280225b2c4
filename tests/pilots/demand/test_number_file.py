"""A number in a file as the demand, and any command as the payload."""

import os
import subprocess

import pytest

from slotwise.common.batch_system import Size
from slotwise.errors import InputError
from slotwise.formats.settings.pilots import FileTable, PilotsTable, Site
from slotwise.pilots.demand.number_file import FileDemand, NumberFile, read_number
from slotwise.pilots.runtime import demand_source
from slotwise.queue.requests import DemandQuery
from tests.pilots.demand.configs import running, settings_of

SITE = '[sites.a]\nkind = "slurm"\n'
FILE = '[pilots]\ndemand = "file"\npayload = "true"\n[pilots.file]\npath = "demand"\n'
ODD = """a  b'"$(echo x)`echo y`*;\\"""


@pytest.mark.parametrize("content", [b"12", b"\xef\xbb\xbf 12 \r\n\r\n", b"# tasks\n+012 # now\n", b"12.0\n"])
def test_spellings_of_a_number(content, tmp_path):
    (tmp_path / "demand").write_bytes(content)
    assert read_number(str(tmp_path / "demand"))[0] == 12


@pytest.mark.parametrize("content", [None, b"", b"-1", b"1.000", b"1,000", b"3\n4\n", b"\xff", b"9" * 5000])
def test_odd_content_keeps_the_last_number_for_a_time(content, tmp_path):
    path, notices = tmp_path / "demand", []
    number = NumberFile(FileTable(str(path), patience=100), notices.append)
    path.write_text("7\n")
    assert number.value(0) == 7
    path.unlink() if content is None else path.write_bytes(content)
    assert (number.value(1), number.value(100)) == (7, 7)
    assert len(notices) == 1
    assert "the demand stays 7" in notices[0]
    with pytest.raises(InputError, match="demand"):
        number.value(101)
    path.write_text("9\n")
    assert number.value(102) == 9


def test_a_half_written_number_is_not_believed_but_zero_is_at_once(tmp_path):
    """https://github.com/glideinWMS/glideinwms/issues/443"""
    path = tmp_path / "demand"
    number, seen = NumberFile(FileTable(str(path)), print), []
    for now, content in enumerate(["120", "1", "125", "30", "30", "20\n", "0"]):
        path.write_text(content)
        seen.append(number.value(now))
    assert seen == [120, 120, 125, 125, 30, 20, 0]


def test_a_pipe_does_not_block(tmp_path):
    os.mkfifo(tmp_path / "demand")
    with pytest.raises(InputError, match="not a plain file"):
        read_number(str(tmp_path / "demand"))


@pytest.mark.parametrize(
    ("lines", "number", "waiting", "idle"),
    [
        ("", 10, [2], []),
        ("cpus = 3", 10, [8], []),
        ('unit = "pilots"', 10, [8], []),
        ("", 3, [], []),
        ("shrink = true", 3, [], ["f-2"]),
        ("", 0, [], ["f-1", "f-2"]),
    ],
)
def test_running_pilots_serve_the_number(lines, number, waiting, idle, tmp_path):
    (tmp_path / "demand").write_text(f"{number}\n")
    guest = demand_source(settings_of(tmp_path, SITE + FILE + lines), tmp_path, print)
    supply = guest.survey(DemandQuery(), [running(1), running(2)])
    assert [need.tasks for need in supply.needs] == waiting
    assert [member.tag for member in supply.members if member.idle_since] == idle


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("{site} \"<{site}>\" '<{site}>'", [ODD, f"<{ODD}>", f"<{ODD}>"]),
        ("{cpus} {memory}M {seconds} {tag} $SLOTWISE_CPUS", ["4", "100M", "600", "f-1", "4"]),
        ("\"$(printf %s '{site}')\" \\' {site}", [ODD, "'", ODD]),
        ("'{print}' ${cpus} {}", ["{print}", "own", "{}"]),
    ],
)
def test_placeholders_stay_text_in_any_quoting(words, expected):
    table = PilotsTable(payload=f"# it's a comment\nprintf '%s\\n' {words}")
    script = (
        FileDemand(table, FileTable("demand"), print)
        .payload(ODD, Site("slurm", setup="cpus=own"), Size(4, 600, 100))
        .script
    )
    printed = subprocess.check_output(["sh", "-c", script], env=os.environ | {"SLOTWISE_PILOT": "f-1"})
    assert printed.decode().splitlines() == expected


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('[pilots]\ndemand = "file"', r"needs the table \[pilots.file\]"),
        ('[pilots.file]\npath = "x"', 'needs demand = "file"'),
        ('[pilots]\npayload = "x"', "other than the queue"),
        (FILE.replace('payload = "true"', ""), "needs a payload"),
        ('[pilots]\ndemand = "dask"\n[pilots.dask]', "either address or scheduler_file"),
        ('[pilots]\ndemand = "htcondor"\n[pilots.htcondor]\ncollector = "cm"', "token_file or password_file"),
    ],
)
def test_tables_that_do_not_go_together(text, problem, tmp_path):
    with pytest.raises(InputError, match=rf"slotwise.toml:\d+: .*{problem}"):
        settings_of(tmp_path, SITE + text)


def test_no_payload_runs_after_a_set_up_that_failed():
    table, site = PilotsTable(payload="echo ran"), Site("slurm", setup="false")
    script = FileDemand(table, FileTable("demand"), print).payload("a", site, Size(1, 600)).script
    done = subprocess.run(["sh", "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "slotwise: the last command of the set-up failed\n")
