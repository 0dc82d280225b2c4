"""HTCondor as a BatchSystem: condor_submit, condor_q and condor_rm, in the vanilla or the grid universe."""

import re
import shlex
from typing import Final

from slotwise.common.batch_system import (
    SCRIPT_HEAD,
    BatchJob,
    CommandResult,
    SiteFiles,
    Submission,
    attempt,
    store,
)
from slotwise.common.ssh import digest
from slotwise.formats.settings.pilots import Site
from slotwise.htcondor.live.description import NUMBER, describe
from slotwise.htcondor.live.listing import (
    ATTRIBUTES,
    READ_LOGS,
    READ_SLOTS,
    read_logs,
    read_queue,
    read_slots,
)
from slotwise.model.snapshot import Snapshot

GRID: Final = 9
_ANSWER_LOST: Final = re.compile(
    r"^$|failed to commit(?!.*ERROR)|timed out|timeout|connection (reset|closed)", re.IGNORECASE | re.DOTALL
)
_WRAPPER: Final = """\
exec 2>&1
export PATH="${{PATH:-/usr/local/bin:/usr/bin:/bin}}" HOME="${{HOME:-$PWD}}"
export SLOTWISE_PILOT={factory}-$1 SLOTWISE_SECRETS="$PWD/secrets-$1"
mkdir -m 700 "$SLOTWISE_SECRETS" && tar -xmof {secrets} -C "$SLOTWISE_SECRETS" || exit
shift
"""


class CondorSite:
    def __init__(self, files: SiteFiles, site: Site) -> None:
        self._files, self._site = files, site
        self._schedd = f" -name {shlex.quote(site.schedd)}" if site.schedd else ""
        self._mark = f"{files.site}.{files.factory}"
        # Condor-C copies a job's attributes to the schedd that runs it, which may be this one.
        universe = "==" if site.grid_resource else "!="
        ours = f'SlotwiseSite =?= "{self._mark}" && JobUniverse {universe} {GRID}'
        self._preamble = f"""ours={shlex.quote(ours)}' && Owner =?= "'$(id -un)'"'\n"""

    def submit(self, submission: Submission) -> dict[str, str]:
        verdict = self._attempt("condor_submit", self._script(submission))
        found = re.search(r"^([0-9]+)\.0 - \1\.([0-9]+)$", verdict.said, re.MULTILINE)
        if verdict.status or not found or int(found[2]) + 1 != len(submission.tags):
            is_definite = bool(verdict.status) and not found and not _ANSWER_LOST.search(verdict.said)
            raise verdict.error("condor_submit", is_definite)
        return {tag: f"{found[1]}.{index}" for index, tag in enumerate(submission.tags)}

    def jobs(self) -> list[BatchJob]:
        # The logs come second: a job's end is written there before it leaves the queue.
        query = f'condor_q{self._schedd} -allusers -constraint "$ours" -json -attributes "$attributes"'
        preamble = f"{self._preamble}attributes={ATTRIBUTES}\nread_logs() {self._files.visit(READ_LOGS)}"
        queue, logs = self._files.connection.ask(preamble, query, "read_logs")
        listed = {job.id: job for job in read_queue(queue) if self._files.number(job.tag) is not None}
        return list((listed | {job.id: job for job in read_logs(logs, self._files.factory)}).values())

    def absent(self, tags: list[str]) -> set[str]:
        """By their logs, in which the schedd notes each job that it takes."""
        numbers = " ".join(map(str, self._files.numbers(tags)))
        unlogged = self._files.visit(f'for n in {numbers}; do [ -s "$n.log" ] || echo "$n"; done')
        answer = self._files.connection.ask(f"find_unlogged() {unlogged}", "find_unlogged")[0]
        return {self._files.tag(int(each)) for each in answer.split() if each.isdecimal()}

    def cancel(self, tags: list[str], only_queued: bool = False) -> None:
        if names := ",".join(map(self._files.tag, self._files.numbers(tags))):
            waiting = " && (JobStatus == 1 || JobStatus == 5)" if only_queued else ""
            chosen = shlex.quote(f' && stringListMember(SlotwisePilot, "{names}") && JobStatus != 3{waiting}')
            verdict = self._attempt("condor_rm", f'condor_rm{self._schedd} -constraint "$ours"{chosen}')
            if verdict.status and not re.fullmatch(
                r"Couldn't find/remove all jobs matching .*", verdict.said
            ):
                raise verdict.error("condor_rm")

    def output(self, tags: list[str]) -> dict[str, str]:
        numbers = self._files.numbers(tags)
        return self._files.collect(
            {self._files.tag(each): [f"{each}.out", f"{each}.log"] for each in numbers}
        )

    def snapshot(self) -> Snapshot | None:
        if self._site.grid_resource:
            return None
        # Not by the bindings, which need a fork: the factory has threads, a lock and a port to hand down.
        return read_slots(self._files.connection.ask("", READ_SLOTS)[0])

    def close(self, clean: bool = False) -> list[str]:
        return self._files.close(clean)

    def _attempt(self, name: str, body: str) -> CommandResult:
        preamble = self._preamble + attempt(f"run_{name}", body)
        return CommandResult.read(self._files.connection.ask(preamble, f"run_{name}")[0])

    def _script(self, submission: Submission) -> str:
        files = self._files
        name, archive = files.pack(submission.secrets)
        secrets = f"{name}.tar"
        wrapper = _WRAPPER.format(factory=files.factory, secrets=secrets)
        script = (SCRIPT_HEAD + wrapper + submission.script).encode()
        executable = f"pilot-{digest(script)}.sh"
        own = {
            "arguments": NUMBER,
            "output": f"{NUMBER}.out",
            "log": f"{NUMBER}.log",
            "+SlotwisePilot": f'"{files.factory}-{NUMBER}"',
            "+SlotwiseSite": f'"{self._mark}"',
            "batch_name": f"slotwise.{self._mark}",
        }
        queue = f"queue slotwise_number in ({' '.join(map(str, files.numbers(submission.tags)))})\n"
        description = describe(self._site, submission, executable, secrets, own) + queue
        steps = [files.enter(), store(secrets, archive), store(executable, script), f"chmod 700 {executable}"]
        steps += [store("pilots.sub", description.encode()), f"condor_submit{self._schedd} -terse pilots.sub"]
        return " &&\n".join(steps)
