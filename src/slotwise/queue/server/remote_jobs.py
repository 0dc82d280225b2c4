"""What jobs on other sites' pilots go without, secret variables and unsent files, and the notices of it."""

import os
from pathlib import Path
from typing import Final

from msgspec import structs

from slotwise.common.secrets import withheld
from slotwise.common.text import listed
from slotwise.formats.settings.pilots import PilotSettings, Site, site_mark
from slotwise.queue.messages import Orders, Start
from slotwise.queue.requests import Job
from slotwise.queue.server.records import keep_newest

_MOST_REMOTE_JOBS: Final = 1000
_MOST_FILES_NAMED: Final = 3


class RemoteJobs:
    """What jobs at other sites go without: secret variables, and the files that were not sent."""

    def __init__(self) -> None:
        self._withheld: Final[dict[tuple[int, tuple[str, ...]], list[bytes]]] = {}
        """By job, and the variables that its site names."""
        self._unsent: Final[dict[int, list[str]]] = {}
        self._replaced: Final[dict[int, Path]] = {}

    def without_secrets(self, orders: Orders, tag: str, settings: PilotSettings | None) -> Orders:
        """For the pilot with this tag. One whose site is not known is taken to be remote."""
        if not orders.orders:
            return orders
        site = site_of(tag, settings)
        sent, is_remote = (site.send_variables, site.is_remote) if site else ((), True)
        safe = [
            self._stripped(each, sent)
            if isinstance(each, Start) and (is_remote or each.copies_files)
            else each
            for each in orders.orders
        ]
        return structs.replace(orders, orders=safe)

    def note_copying(self, job: int, unsent: list[str]) -> None:
        """Tasks of the job run without its directory, and their commands name these files of it."""
        self._unsent[job] = list(dict.fromkeys([*self._unsent.get(job, ()), *unsent]))[:_MOST_FILES_NAMED]
        keep_newest(self._unsent, _MOST_REMOTE_JOBS)

    def note_replaced(self, job: int, kept_in: Path) -> None:
        self._replaced[job] = kept_in
        keep_newest(self._replaced, _MOST_REMOTE_JOBS)

    def notices(self, jobs: list[Job]) -> list[str]:
        found = []
        if lacking := [job.id for job in jobs if self._may_lack_a_file(job)]:
            unsent = list(dict.fromkeys(name for job in lacking for name in self._unsent[job]))
            found.append(
                f"Tasks of job {listed(map(str, lacking))} ran at a site that does not share the job's "
                "directory, so they had only the files that their commands and --input name."
                + (f" That leaves out {listed(unsent)}." if unsent else "")
            )
        if kept := [str(self._replaced[job.id]) for job in jobs if job.id in self._replaced]:
            found.append(
                f"Results replaced files that their tasks did not have. The old ones are in {listed(kept)}."
            )
        ran = {job.id for job in jobs if job.end or job.failed}  # one that lacks a variable may still succeed
        if names := {name for (job, _), each in self._withheld.items() if job in ran for name in each}:
            named = listed(sorted(map(os.fsdecode, names)))
            found.append(
                f"Variables that look like secrets did not go to remote sites: {named}. "
                "To send one, name it in the site's `send_variables`."
            )
        return found

    def _may_lack_a_file(self, job: Job) -> bool:
        """A pipe succeeds even if its first command finds no file."""
        has_erred = job.failed > 0 and (job.exit_code is None or job.exit_code > 0)
        return job.id in self._unsent and (has_erred or bool(job.end and self._unsent[job.id]))

    def _stripped(self, start: Start, sent: tuple[str, ...]) -> Start:
        program = start.program
        if (names := self._withheld.get((program.job, sent))) is None:
            names = self._withheld[program.job, sent] = withheld(program.environment, sent)
            keep_newest(self._withheld, _MOST_REMOTE_JOBS)
        variables = {name: value for name, value in program.environment.items() if name not in names}
        return (
            structs.replace(start, program=structs.replace(program, environment=variables))
            if names
            else start
        )


def site_name(tag: str, settings: PilotSettings | None) -> str:
    """Empty for a site that was discovered, or has left the file."""
    prefix, sites = tag.rpartition("-")[0], settings.sites if settings else {}
    return next((name for name, site in sites.items() if prefix.endswith(site_mark(name, site))), "")


def site_of(tag: str, settings: PilotSettings | None) -> Site | None:
    if settings is None:
        return None
    discovery = settings.pilots.discovery
    discovered = structs.replace(discovery.site, shared_files=False) if discovery else None
    return settings.sites.get(site_name(tag, settings), discovered)
