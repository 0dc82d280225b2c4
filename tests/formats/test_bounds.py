"""Files that are no text, those of other schedulers, and small ones that would take gigabytes."""

import bz2
import gzip
import io
import lzma
import pickle
import random
import sqlite3
import tarfile
import zipfile

import polars as pl
import pytest

import slotwise
from slotwise.common import files
from slotwise.common.files import open_source
from slotwise.common.hostlist import count_listed, expand_hosts
from slotwise.errors import InputError
from slotwise.formats.history import array_sizes
from slotwise.formats.host_columns import split_lists

TABLE = "job_id,submit,run,cpus\n1,0,60,2\n"
SACCT = "JobID|Submit|Start|End|NCPUS|NNodes\n1|1715000000|1715000000|1715000010|1|1\n"


@pytest.fixture
def save(tmp_path):
    def save(content):
        (tmp_path / "jobs").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "jobs"

    return save


def archive(kind):
    packed = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(packed, "w") as file:
            file.writestr("jobs.csv", TABLE)
    else:
        with tarfile.open(fileobj=packed, mode="w:gz") as file:
            member = tarfile.TarInfo("jobs.csv")
            member.size = len(TABLE)
            file.addfile(member, io.BytesIO(TABLE.encode()))
    return packed.getvalue()


def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table slurm (JobID)")
    return connection.serialize()


NOT_TEXT = {
    **{
        f"UTF-{bits}|{order}": SACCT.encode(f"utf-{bits}{order}")
        for bits in (16, 32)
        for order in ("", "le", "be")
    },
    "UTF-16|gzipped": gzip.compress(SACCT.encode("utf-16")),
    "xz": lzma.compress(TABLE.encode()),
    "bzip2": bz2.compress(TABLE.encode()),
    "zip archive": archive("zip"),
    "tar archive": archive("tar"),
    "gzip twice": gzip.compress(gzip.compress(TABLE.encode())),
    "SQLite": database(),
    "Feather": pl.DataFrame({"a": [1]}).write_ipc(None).getvalue(),
    "pickle": pickle.dumps([1]),
}


@pytest.mark.parametrize("kind", NOT_TEXT)
def test_what_is_no_utf8_text_is_named_to_every_reader(save, kind):
    path, name = save(NOT_TEXT[kind]), kind.partition("|")[0]
    for read in (slotwise.stats, slotwise.snapshot, lambda path: slotwise.replay(cluster=path)):
        with pytest.raises(InputError, match=f"it is .*{name}"):
            read(path)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("PBS", "05/06/2024 08:00:00;E;12.head;user=ann ctime=1 Resource_List.ncpus=4 Exit_status=0\n"),
        ("PBS", "Job Id: 12.head\n    Job_Name = fit\n    resources_used.ncpus = 4\n"),
        ("PBS", '{\n  "timestamp":1,\n  "pbs_version":"2022.1",\n  "Jobs":{}\n}\n'),
        ("LSF", '"JOB_FINISH" "10.1" 1715000100 12 1000 33554434 4 1715000000 0 0 1715000005 "ann" "a|b"\n'),
        ("LSF", "JOBID   USER    STAT  QUEUE      FROM_HOST\n12      ann     DONE  normal     head\n"),
        (
            "SGE",
            "# Version: 8.1.9\nall.q:n1:staff:ann:fit:12:sge:0:1715000000:1715000005:1715000065:0:0:60\n",
        ),
        ("SGE", "=" * 62 + "\nqname        all.q\nhostname     n1\n"),
    ],
)
def test_the_logs_of_other_schedulers_are_named(save, name, text):
    with pytest.raises(InputError, match=f"this is .*{name}.* does not read"):
        slotwise.replay(save(text))


@pytest.mark.parametrize(
    ("opening", "filler"),
    [('{"jobs":[', b" "), (TABLE, b"\n"), (SACCT, b"\n"), (SACCT, SACCT.partition("\n")[2].encode())],
    ids=["JSON", "blank CSV", "blank sacct", "repeated rows"],
)
def test_gzip_that_expands_too_far_is_refused(save, monkeypatch, opening, filler):
    monkeypatch.setattr(files, "FREE_EXPANSION", 0)
    member = gzip.compress(filler * ((1 << 20) // len(filler)))
    with pytest.raises(InputError, match="expands more than 300 times"):
        slotwise.read(save(gzip.compress(opening.encode()) + member * 4))


def test_gzip_of_real_rows_has_no_limit_of_size(save, monkeypatch):
    monkeypatch.setattr(files, "FREE_EXPANSION", 0)
    rows = b"".join(b"%d,0,60,2,%s\n" % (job, b"x" * 200) for job in range(20_000))
    with open_source(save(gzip.compress(rows))) as opened:
        assert opened.read() == rows


def test_a_whole_read_stops_at_its_limit():
    with open_source("/dev/zero") as endless, pytest.raises(InputError, match="larger than 4 MB"):
        endless.read(4 << 20)


@pytest.mark.parametrize(
    ("rows", "user"), [(3_000_000, None), (5000, "a" * 200_000)], ids=["equal rows", "one long text"]
)
def test_parquet_that_expands_too_far_is_refused(tmp_path, rows, user):
    ones = {name: pl.repeat(1, rows, dtype=pl.Int8) for name in ("job_id", "submit", "run", "cpus")}
    pl.select(**ones, user=pl.lit(user, pl.String)).write_parquet(tmp_path / "jobs", statistics=False)
    with pytest.raises(InputError, match="Parquet data expands"):
        slotwise.read(tmp_path / "jobs")


def test_short_rows_below_a_wide_header_are_refused(save):
    header = "job_id,submit,run,cpus" + "".join(f",x{place}" for place in range(990))
    with pytest.raises(InputError, match="far fewer cells"):
        slotwise.read(save(header + "\n" + "1,0,1,1\n" * 10_000))


@pytest.mark.parametrize("out", [None, "out.swf", "out.maui"])
def test_an_array_of_too_many_tasks_is_refused_with_its_line(save, tmp_path, out):
    path = save("job_id,submit,run,cpus,array_size\n1,0,1,1,5\n2,0,1,1,99999999\n")
    with pytest.raises(InputError, match=r"jobs:3: the arrays have more than 10,000,000 tasks"):
        slotwise.convert(path, tmp_path / out) if out else slotwise.replay(path, procs=1)


@pytest.mark.parametrize("column", ["hosts", "used_hosts"])
@pytest.mark.parametrize("hosts", ["h{}x[1-999999]", "h[{}-999999]", "h[1-999990],a{}"])
def test_host_lists_are_bounded_in_total(save, column, hosts):
    rows = "".join(f'{job},{job},10,1,{job},"{hosts.format(job)}"\n' for job in range(300))
    with pytest.raises(InputError, match=r"jobs: .*1,000,000 nodes"):
        slotwise.replay(save(f"job_id,submit,run,cpus,start,{column}\n{rows}"))


@pytest.mark.parametrize(("nodes", "jobs"), [(200_001, 1), (100_000, 300)])
def test_too_many_nodes_are_not_inferred(save, nodes, jobs):
    rows = "".join(f"{job},{job},1,{nodes},{job},h[1-{nodes}]\n" for job in range(jobs))
    path = save(f"job_id,submit,run,cpus,start,used_hosts\n{rows}")
    with pytest.raises(InputError, match=r"jobs: .*At most 200,000 nodes are inferred.*--procs"):
        slotwise.replay(path)
    assert slotwise.replay(path, procs=nodes).summary.jobs == jobs


@pytest.mark.parametrize(("rows", "tasks"), [(1, 10_000_000), (500_000, 100)])
def test_real_arrays_are_within_the_limit(rows, tasks):
    assert array_sizes(pl.select(array_size=pl.repeat(tasks, rows)), "jobs").sum() == rows * tasks


def test_a_list_is_counted_as_it_expands():
    draw = random.Random(1)

    def bracket():
        firsts = [draw.randrange(120) for _ in range(draw.randint(1, 3))]
        return "[" + ",".join(f"{first:02}-{first + draw.randrange(4)}" for first in firsts) + "]"

    for _ in range(40):
        items = (
            "n" + "x".join(bracket() for _ in range(draw.randrange(3))) for _ in range(draw.randrange(4))
        )
        text = ",".join(items)
        pieces, hosts = split_lists(pl.Series([text]))
        assert count_listed(text) == len(expand_hosts(text))
        assert sorted(pieces.join(hosts, "piece")["host"]) == sorted(expand_hosts(text))
    with pytest.raises(ValueError, match="more than 1,000,000"):
        expand_hosts("h" + "[1-999999]" * 50)
