"""The tables under `[pilots]` that describe a demand other than the queue's, and Swift's services."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from slotwise.formats.settings.values import Amount, Duration, Size

Cpus = Annotated[int, Meta(ge=1, le=1_000_000)]


class FileTable(Struct, frozen=True):
    """The file says how many should run, those that already do included."""

    path: str
    unit: Literal["tasks", "pilots"] = "tasks"
    shrink: bool = False
    """Whether running pilots, busy or not, are cancelled when the number falls but stays above 0."""
    cpus: Cpus = 1
    memory: Size = 0
    gpus: Amount = 0
    time: Duration = 600
    """Of one task, as are the resources."""
    patience: Duration = 300
    """For so long the last good number stands in for one that cannot be read."""


class PoolTable(Struct, frozen=True):
    collector: str
    """HOST[:PORT], as both this machine and the pilots reach it."""
    constraint: str = ""
    token_file: str = ""
    password_file: str = ""
    time: Duration = 600
    """What a job is taken to need if it does not say."""
    idle_timeout: Duration = 300
    """Longer than the pool's negotiator takes to make a match."""
    config: tuple[str, ...] = ()
    """More lines for the glidein's HTCondor configuration."""
    timeout: Duration = 20


class DaskTable(Struct, frozen=True):
    address: str = ""
    scheduler_file: str = ""
    tls_ca_file: str = ""
    tls_cert: str = ""
    tls_key: str = ""
    threads: Cpus = 1
    """Of each worker. A pilot starts as many workers as its cpus allow."""
    memory: Size = 0
    """That a worker needs."""
    time: Duration = 600
    """The least that a worker should live."""
    options: tuple[str, ...] = ()
    """More arguments for `dask worker`."""
    timeout: Duration = 20


class SwiftTable(Struct, frozen=True):
    service: str = ""
    """It has no default, as a coaster service lets in any worker that reaches its port."""
    timeout: Duration = 60
    worker: str = "worker.pl"
    """A file, or a program on the PATH. It is sent with each pilot."""
    sites_file: str = "sites.xml"
    work_directory: str = ""
    """With none, it is swift_scratch in the site's data folder if GLUE gives one, or else in /tmp."""
    gridftp: dict[str, str] = {}
    """URLs, by site."""
    profile: dict[str, str] = {}
    """By `NAMESPACE.KEY`, laid over the usual ones. An empty value leaves one out."""
