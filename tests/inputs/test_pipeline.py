"""Each input is read once, and what scenarios share is left as it was."""

import os
import pickle
from dataclasses import replace

import polars as pl
import pytest

import slotwise
from slotwise.inputs import inference
from slotwise.inputs.config import parse_options
from slotwise.inputs.pipeline import Workload, prepare_again

TIMES = [100 * (n // 4) for n in range(12)]
JOBS = pl.DataFrame(
    {"job_id": range(12), "submit": TIMES, "start": TIMES, "used_hosts": [f"n{n % 4}" for n in range(12)]}
).with_columns(run=100, cpus=8)
FILES = {
    "toml": "[nodes.n]\ncount = 4\ncpus = 8\n",
    "toml without nodes": 'policy = "sjf"\n',
    "slurm": "NodeName=n[0-3] CPUs=8\nPartitionName=all Nodes=ALL Default=YES\n",
    "slurm without nodes": "MaxNodeCount=9\nPartitionName=all Nodes=ALL Default=YES\n",
}


@pytest.fixture
def piped():
    """Makes a file that can be read only once."""
    reading, writing = os.pipe()

    def fill(text):
        with os.fdopen(writing, "w") as pipe:
            pipe.write(text)
        return f"/dev/fd/{reading}"

    yield fill
    os.close(reading)


@pytest.mark.parametrize("kind", FILES)
def test_scenarios_share_one_reading_of_the_cluster_file(piped, kind):
    result = slotwise.compare(JOBS, ["nodes.n=+1", "nodes.n=-2"], cluster=piped(FILES[kind]), shakes=1)
    assert [each.cluster.total("cpus") for each in (result.baseline, *result.scenarios)] == [32, 40, 16]


@pytest.mark.parametrize("kind", FILES)
def test_overrides_leave_the_options_and_the_workload_as_they_were(piped, kind):
    options, workload = parse_options(piped(FILES[kind])), Workload.of(slotwise.read(JOBS))
    before = prepare_again(workload, options).cluster
    changed = prepare_again(workload, options.overridden({"nodes.n.count": "8", "policy.name": "fcfs"}))
    assert changed.cluster.total("cpus") == 64
    assert prepare_again(workload, options).cluster == before
    assert prepare_again(*pickle.loads(pickle.dumps((workload, options)))).cluster == before


def test_nodes_are_inferred_once_for_all_scenarios(monkeypatch):
    calls, infer = [], inference._tables
    monkeypatch.setattr(inference, "_tables", lambda *given: calls.append(given) or infer(*given))
    slotwise.compare(JOBS, ["nodes=+1", "policy=sjf"], shakes=1)
    assert len(calls) == 1


def test_inferred_nodes_can_be_resized_where_the_history_tells_slurms_version(piped):
    history = replace(slotwise.read(JOBS), slurm_version="22.05.1")
    result = slotwise.replay(history, cluster=piped(FILES["slurm without nodes"]), settings={"nodes.n": "+1"})
    assert result.cluster.total("cpus") == 40


def test_scenarios_share_the_start_of_the_history(tmp_path):
    (tokyo := tmp_path / "tokyo.toml").write_text('timezone = "Asia/Tokyo"\n[nodes.n]\ncpus = 64\n')
    jobs = pl.DataFrame({"job_id": range(48), "submit": range(0, 48 * 3600, 3600), "run": 100, "cpus": 8})
    result = slotwise.compare(jobs, f"cluster={tokyo}", procs=8, since="1970-01-02", shakes=1)
    assert result.scenarios[0].summary.jobs == result.baseline.summary.jobs == 24
