"""Tables that release 0.1 wrote must open whole. Never write the files in `tables_v1` again.

They came from `convert`, from `--jobs-out` of `replay` and `stats`, and from `history`. `as_read.json`
has what that release read from each.
"""

import json
from pathlib import Path

import pytest

import slotwise

FOLDER = Path(__file__).with_name("tables_v1")
AS_READ = json.loads((FOLDER / "as_read.json").read_text("utf-8"))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("name", AS_READ)
def test_a_released_table_means_what_it_did(name, suffix):
    history = slotwise.read(FOLDER / f"{name}.{suffix}", purpose="convert")
    rows = history.jobs.drop("line").to_dicts()
    jobs = [{column: value for column, value in row.items() if value is not None} for row in rows]
    node = history.cluster and dict(history.cluster.nodes[0].resources)
    assert jobs == AS_READ[name]["jobs"]
    assert [history.machine_cpus, history.epoch, str(history.timezone), history.since, node] == AS_READ[name][
        "facts"
    ]
    assert (history.skipped, history.notices) == ({}, ())
