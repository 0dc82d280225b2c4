"""What would start now, when a job would, and why one waits. Each imports only what its answer needs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from slotwise import sources
from slotwise.model.snapshot import Snapshot

if TYPE_CHECKING:
    from slotwise.advice.showbf import Backfill
    from slotwise.advice.when import When
    from slotwise.advice.why import Why
    from slotwise.inputs.histories import HistorySource


def showbf(
    source: "HistorySource | Snapshot | None" = None,
    *,
    everyone: bool = False,
    user: str | None = None,
    group: str | None = None,
    account: str | None = None,
    job_class: str | None = None,
    qos: str | None = None,
    partition: str | None = None,
    duration: int | str = 0,
    nodes: int = 0,
    cpus: int = 0,
    features: str | Iterable[str] = (),
    node_memory: int | str | None = None,
    memory_per_cpu: int | str = 0,
    memory: int | str = 0,
    gpus: int = 0,
    **where: Any,
) -> "Backfill":
    """The windows in which a job would start now. `source` and `where` are as for `snapshot`.

    `duration`, `nodes` and `cpus` are the least of interest. `memory` and `gpus` are needed on each node,
    and `node_memory`, such as ">=64G", tests what a node is built with.
    """
    from slotwise.advice.showbf import Identity, answer, parse_query

    query = parse_query(duration, nodes, cpus, features, node_memory, memory_per_cpu, memory, gpus)
    identity = Identity(everyone, user, group, account, job_class, qos)
    is_saved = sources.is_file(source) and where.get("at") is None
    return answer(sources.snapshot(source, **where, ended=False), query, identity, partition, is_saved)


def when(
    source: Any = None,
    *,
    time: int | str | None = None,
    nodes: int | None = None,
    cpus: int = 1,
    memory: int | str | None = None,
    gpus: int = 0,
    gpu_memory: int | str | None = None,
    partition: str | None = None,
    nodelist: str | None = None,
    features: str | Iterable[str] = (),
    exclusive: bool = False,
    reservation: str | None = None,
    user: str | None = None,
    account: str | None = None,
    qos: str | None = None,
    job_class: str | None = None,
    **where: Any,
) -> "When":
    """Whether a new job starts now, or when, and the smallest change that would start it now.

    `cpus`, `memory` and `gpus` are per node. Only the queue needs no `time`.
    `source` and the other keywords are those of `snapshot`.
    """
    from slotwise.advice.new_job import answer, parse_job, with_gpu_memory

    job = parse_job(time, nodes, cpus, memory, gpus, partition, nodelist, features, exclusive, reservation)
    job = with_gpu_memory(job, gpu_memory)
    taken, ask_for_ended = sources.for_advice(source, where, with_cards=job.gpu_memory > 0)
    identity = {"user": user, "account": account, "qos": qos, "job_class": job_class}
    return answer(taken, job, identity, *sources.job_defaults(source, taken), ask_for_ended)


def why(job: str | int, source: Any = None, **where: Any) -> "Why":
    """Every reason why the `job` waits. `source` and the other keywords are those of `snapshot`."""
    from slotwise.advice.why import why

    taken, ask_for_ended = sources.for_advice(source, where)
    return why(taken, str(job), ask_for_ended)
