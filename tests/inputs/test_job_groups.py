"""Which jobs are in a group, and which of them new nodes are for."""

from dataclasses import replace

import polars as pl
import pytest

from slotwise.inputs.job_groups import GPU_JOBS, LARGE_MEMORY_JOBS, JobGroup
from slotwise.inputs.new_hardware import bought_for
from slotwise.model.cluster import Cluster, Node, Partition, pool

KINDS = {
    "cn": {"cpus": 128, "memory": 256_000},
    "mem": {"cpus": 64, "memory": 2_048_000},
    "a": {"cpus": 64, "memory": 512_000, "gpus": 4},
    "h": {"cpus": 128, "memory": 1_024_000, "gpus": 8},
}
PARTITIONS = {"standard": ["cn"], "wide": ["cn"], "bigmem": ["mem"], "gpu": ["a", "h"]}


def site(partitions=PARTITIONS, kinds=KINDS, **counts):
    counts = {"cn": 4, "mem": 1, "a": 6, "h": 1} | counts
    names = {kind: [f"{kind}{n}" for n in range(count)] for kind, count in counts.items()}
    return Cluster(
        tuple(Node(name, kinds[kind]) for kind in names for name in names[kind]),
        partitions=tuple(
            Partition(
                name,
                frozenset(node for kind in has for node in names[kind]),
                default=name == "standard",
                exclusive=name == "wide",
            )
            for name, has in partitions.items()
        ),
    )


@pytest.mark.parametrize(
    ("job", "is_large"),
    [
        ({"cpus": 1, "memory_mb": 8000}, False),
        ({"cpus": 4, "memory_mb": 64_000}, True),
        ({"cpus": 128, "memory_mb": 300_000, "nodes": 1}, True),
        ({"cpus": 512, "memory_mb": 1_024_000, "nodes": 4}, False),
        ({"cpus": 512, "memory_mb": 1_024_000}, False),
        ({"cpus": 1, "memory_mb": 256_000, "exclusive": True}, False),
        ({"cpus": 1, "memory_mb": 256_000, "partition": "wide"}, False),
        ({"cpus": 64, "memory_mb": 512_000, "gpus": 4}, False),
        ({"cpus": 8, "partition": "bigmem"}, True),
        ({"cpus": 8, "partition": "standard,bigmem"}, False),
        ({"cpus": 8}, False),
    ],
)
def test_large_memory_jobs(job, is_large):
    assert LARGE_MEMORY_JOBS.members(pl.DataFrame([job]), site()).to_list() == [is_large]


def test_on_a_pool_the_usual_memory_is_the_jobs_own():
    jobs = pl.DataFrame({"cpus": [1, 1, 64, 1, 2], "memory_mb": [1000, 1000, 64_000, 3000, 32_000]})
    assert LARGE_MEMORY_JOBS.members(jobs, pool(64)).arg_true().to_list() == [4]


def test_shards_are_gpus():
    jobs = pl.DataFrame({"gpus": [1, None, 0], "resource:shard": [None, 2, None]})
    assert GPU_JOBS.members(jobs, site()).to_list() == [True, True, False]


def test_a_job_may_name_several_partitions_or_none():
    jobs = pl.DataFrame({"partition": ["standard", "gpu,standard", None, "standard2", "wide"]})
    assert JobGroup("partition", "standard").members(jobs, site()).arg_true().to_list() == [0, 1, 2]
    several = JobGroup("partition", "gpu,wide")
    assert several.members(jobs, site()).arg_true().to_list() == [1, 4]
    assert several.words == "jobs of partitions gpu and wide"


JOBS = pl.DataFrame({"partition": list(PARTITIONS), "cpus": 1, "memory_mb": 1000, "gpus": [0, 0, 0, 1]})


@pytest.mark.parametrize(
    ("after", "groups"),
    [
        (site(), []),
        (site(cn=3), []),
        (site(cn=5), ["partition.standard,wide"]),
        (site(mem=2), ["large_memory"]),
        (site(a=7, h=2), ["gpu"]),
        (site(cn=1, h=2), ["gpu"]),
        (site(kinds=KINDS | {"a": KINDS["a"] | {"gpus": 8}}), ["gpu"]),
        (site(kinds=KINDS | {"cn": KINDS["cn"] | {"memory": 384_000}}), ["large_memory"]),
        (site(PARTITIONS | {"standard": ["cn", "mem"]}), []),
        (site(PARTITIONS | {"standard": ["cn", "mem"]}, a=7), ["gpu"]),
    ],
)
def test_what_nodes_are_bought_for(after, groups):
    assert [each.key for each in bought_for(JOBS, site(), after)] == groups


def test_gpu_nodes_of_one_partition_are_for_its_jobs():
    apart = {"a100": ["a"], "h100": ["h"]}
    jobs = pl.DataFrame({"partition": ["a100", "h100"], "cpus": 1, "gpus": 1})
    assert bought_for(jobs, site(apart), site(apart, h=2)) == (JobGroup("partition", "h100"),)


def test_gpu_nodes_out_of_the_reach_of_gpu_jobs_are_still_for_them():
    astray = {"standard": ["cn", "h"], "gpu": ["a"]}
    assert bought_for(JOBS, site(astray), site(astray, h=2)) == (GPU_JOBS,)


def test_nodes_for_all_jobs_need_no_group():
    assert bought_for(JOBS, replace(site(), partitions=()), replace(site(cn=9), partitions=())) == ()
