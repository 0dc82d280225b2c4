"""Slurm's main scheduler, and what its backfill must keep to, written as plainly as possible.

It shares no code with the engine. There is a pass in every second. A job takes the same cpus on each of its
nodes, and the nodes' weights rise in the order of NODES.
"""

from typing import NamedTuple

CPUS = 4
NODES = ("n1", "n2", "n3", "n4")
PARTITIONS = {"all": NODES, "left": NODES[:2], "right": NODES[1:]}
QOS_PRIORITIES = {"normal": 0, "high": 1}


class Job(NamedTuple):
    job_id: int
    submit: int
    run: int
    limit: int
    nodes: int
    cpus_per_node: int
    partition: str
    qos: str
    user: str


class Run(NamedTuple):
    job: Job
    start: int
    nodes: tuple


class Site(NamedTuple):
    tiers: dict
    """PriorityTier, by partition."""
    max_jobs: int
    max_cpus: int
    """These two are each user's limits."""

    def rank(self, job):
        return -self.tiers[job.partition], -QOS_PRIORITIES[job.qos], job.submit, job.job_id

    def queue(self, jobs, runs, now):
        """Slurm sees a job from the second after it arrives."""
        started = {run.job for run in runs if run.start <= now}
        return sorted((job for job in jobs if job.submit < now and job not in started), key=self.rank)

    def has_max_jobs(self, user, running):
        return sum(run.job.user == user for run in running) >= self.max_jobs

    def is_within_limits(self, job, running):
        own = [job, *(run.job for run in running if run.job.user == job.user)]
        cpus = sum(each.nodes * each.cpus_per_node for each in own)
        return len(own) <= self.max_jobs and cpus <= self.max_cpus


def running_at(runs, now):
    return [run for run in runs if run.start <= now < run.start + run.job.run]


def nodes_for(job, running, closed=()):
    """The first with room for it, or None."""
    free = {node: CPUS for node in PARTITIONS[job.partition] if node not in closed}
    for run in running:
        for node in free.keys() & run.nodes:
            free[node] -= run.job.cpus_per_node
    nodes = tuple(node for node, cpus in free.items() if cpus >= job.cpus_per_node)
    return nodes[: job.nodes] if len(nodes) >= job.nodes else None


def builtin_schedule(site, jobs):
    """sched/builtin: jobs start in order, and the first that does not fit closes its partition's nodes."""
    runs, now = [], 0
    while len(runs) < len(jobs):
        now += 1
        closed = set()
        for job in site.queue(jobs, runs, now):
            running = running_at(runs, now)
            if site.has_max_jobs(job.user, running):
                continue
            nodes = nodes_for(job, running, closed)
            if nodes is None:
                closed.update(PARTITIONS[job.partition])
            elif site.is_within_limits(job, running):
                runs.append(Run(job, now, nodes))
    return runs


def earliest_start(job, running, now):
    """If every running job lasts until its limit."""
    for time in sorted({now, *map(limit_end, running)}):
        if nodes_for(job, [run for run in running if limit_end(run) > time]):
            return time
    raise AssertionError(f"{job} fits no empty cluster")


def latest_plan(job, running, now):
    """The latest start that backfill may plan for the first job in the queue.

    Slurm takes running jobs away in batches. The first reaches at most a minute past the first end, each
    other twice as far, and a batch may take one job beyond its reach.
    """
    ends = sorted(limit_end(run) for run in running if set(run.nodes) & set(PARTITIONS[job.partition]))
    reach = ends[0] + 60 + 2 * (earliest_start(job, running, now) - ends[0])
    return next((end for end in ends if end > reach), ends[-1])


def limit_end(run):
    return run.start + run.job.limit
