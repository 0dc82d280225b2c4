"""What jobs at other sites go without, and what they leave there: secret variables, and files."""

import os
from typing import Final

from msgspec.structs import replace

from slotwise.common.secrets import withheld
from slotwise.formats.settings.pilots import PilotSettings, Site, site_mark
from slotwise.queue.messages import FILES_KEPT, Ended, Orders, Reports, Start
from slotwise.queue.requests import Job
from slotwise.queue.server.records import SeatRecord

_MOST_JOBS: Final = 1000
_MOST_NAMED: Final = 5


class RemoteJobs:
    def __init__(self) -> None:
        self._withheld: Final[dict[tuple[int, tuple[str, ...]], list[bytes]]] = {}
        """By job, and the variables that its site names."""
        self._folders: Final[dict[int, dict[str, None]]] = {}

    def without_secrets(self, orders: Orders, tag: str, settings: PilotSettings | None) -> Orders:
        """For the pilot with this tag. One whose site is not known is taken to be remote."""
        site = _site_of(tag, settings) if orders.orders else None
        if not orders.orders or (site and not site.is_remote):
            return orders
        sent = site.send_variables if site else ()
        safe = [self._stripped(each, sent) if isinstance(each, Start) else each for each in orders.orders]
        return replace(orders, orders=safe)

    def note_files(self, reports: Reports, seats: dict[int, SeatRecord]) -> Reports:
        """A task that failed loses the note, which would stand in place of its reason."""
        heard = list(reports.reports)
        for index, report in enumerate(heard):
            if isinstance(report, Ended) and report.note.startswith(FILES_KEPT) and report.seat in seats:
                self._folders.setdefault(seats[report.seat].job, {})[report.note.removeprefix(FILES_KEPT)] = (
                    None
                )
                heard[index] = report if report.outcome == "done" else replace(report, note="")
        if len(self._folders) > _MOST_JOBS:
            del self._folders[next(iter(self._folders))]
        return replace(reports, reports=heard)

    def notices(self, jobs: list[Job]) -> list[str]:
        found = []
        if folders := [each for job in jobs if job.end for each in self._folders.get(job.id, ())]:
            found.append(
                f"Tasks left files at a site that shares none with this machine, in {_some(folders)}."
            )
        ran = {job.id for job in jobs if job.end or job.failed}  # one that lacks a variable may still succeed
        if names := {name for (job, _), each in self._withheld.items() if job in ran for name in each}:
            listed = _some(sorted(map(os.fsdecode, names)))
            found.append(
                f"Variables that look like secrets did not go to remote sites: {listed}. "
                "To send one, name it in the site's `send_variables`."
            )
        return found

    def _stripped(self, start: Start, sent: tuple[str, ...]) -> Start:
        program = start.program
        if (names := self._withheld.get((program.job, sent))) is None:
            names = self._withheld[program.job, sent] = withheld(program.environment, sent)
            if len(self._withheld) > _MOST_JOBS:
                del self._withheld[next(iter(self._withheld))]
        variables = {name: value for name, value in program.environment.items() if name not in names}
        return replace(start, program=replace(program, environment=variables)) if names else start


def _site_of(tag: str, settings: PilotSettings | None) -> Site | None:
    if settings is None:
        return None
    prefix, discovery = tag.rpartition("-")[0], settings.pilots.discovery
    own = (site for name, site in settings.sites.items() if prefix.endswith(site_mark(name, site)))
    return next(own, replace(discovery.site, shared_files=False) if discovery else None)


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)
