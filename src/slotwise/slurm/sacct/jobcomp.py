"""The log of Slurm's jobcomp/filetxt plugin: unquoted `Key=value` pairs, a line for each job that ended."""

from collections.abc import Iterator
from typing import Final

import polars as pl

from slotwise.common.source import Source
from slotwise.errors import InputError
from slotwise.formats.sieve import Sieve
from slotwise.slurm.sacct.fields import export_again
from slotwise.slurm.sacct.lines import TEXT, numbered_lines, records

OPENING: Final = "^JobId=[0-9]+ UserId="

# A job's name and folder may hold anything, keys included. Slurm's own come later, so the last ones count.
_RECORD: Final = (
    r"(?s)^JobId=(?P<id>[0-9]+) UserId=(?P<user>[^(]*)\([0-9]+\) GroupId=(?P<group>[^(]*)\([0-9]+\) Name=.*"
    r" JobState=(?P<state>[A-Z_]+) Partition=(?P<partition>[^ ]*) TimeLimit=(?P<timelimitraw>[^ ]*)"
    r" StartTime=(?P<start>[^ ]*) EndTime=(?P<end>[^ ]*) NodeList=(?P<nodelist>[^ ]*)"
    r" NodeCnt=(?P<nnodes>[^ ]*) ProcCnt=(?P<ncpus>[^ ]*) WorkDir=.* ReservationName=(?P<reservation>[^ ]*)"
    r"(?: Gres=(?P<reqgres>[^ ]*))?(?: Tres=(?P<reqtres>[^ ]*))? Account=(?P<account>.*?) QOS=(?P<qos>[^ ]*)"
    r" WcKey=.* Cluster=(?P<cluster>[^ ]*) SubmitTime=(?P<submit>[^ ]*) EligibleTime=(?P<eligible>[^ ]*)"
    r"(?: ArrayJobId=(?P<array>[0-9]+) ArrayTaskId=(?P<task>[0-9]+))?"
    r"(?: (?:Het|Pack)JobId=(?P<leader>[0-9]+) (?:Het|Pack)JobOffset=(?P<offset>[0-9]+))? DerivedExitCode="
)


def jobcomp_rows(source: Source, sieve: Sieve) -> Iterator[pl.DataFrame]:
    if b" SubmitTime=" not in source.head:
        raise InputError(export_again("this jobcomp log is too old to have submit times"), source.name)
    job = pl.coalesce(pl.format("{}_{}", "array", "task"), pl.format("{}+{}", "leader", "offset"), "id")
    for rows in records(
        numbered_lines(source), lambda lines: lines["text"].str.contains(OPENING), source.name
    ):
        rows = rows.with_columns(TEXT.str.extract_groups(_RECORD).alias("cells")).unnest("cells")
        rows = sieve.sift(rows, [("not a whole jobcomp record", pl.col("id").is_null(), "")])
        yield rows.with_columns(
            pl.col("state").replace("PENDING", "REQUEUED"),  # the state that it has gone back to
            pl.col("cluster").replace("unknown", ""),
            jobid=job,
        ).drop("text", "id", "array", "task", "leader", "offset")
