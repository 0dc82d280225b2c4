"""`sbatch`: queues a copy of a script. Tools call it in loops, so it imports as little as it can."""

import os
import sys
from functools import partial
from typing import Final

from msgspec.structs import replace

from slotwise.common.getopt import getopt
from slotwise.errors import InputError
from slotwise.queue.client.caller import callers_request, current_directory
from slotwise.queue.client.connection import Connection
from slotwise.queue.home import Home
from slotwise.queue.messages import LARGEST_SCRIPT
from slotwise.queue.requests import (
    ENDED,
    Listing,
    NeverRunsError,
    Spec,
    Submit,
    Submitted,
    Wait,
)
from slotwise.queue.sbatch.environment import job_environment, own_environment, with_commands
from slotwise.queue.sbatch.job import FAILED, BatchJob
from slotwise.queue.sbatch.options import (
    BAD_OPTION,
    OF_SBATCH,
    OptionError,
    Options,
    cannot_honour,
    from_variables,
)
from slotwise.queue.sbatch.script import check_script, directives, refuse_other_directives
from slotwise.slurm_cli import own_folder, say, show_usage, show_version

BAD_USAGE: Final = BAD_OPTION
_WRAP: Final = b"#!/bin/sh\n# This script was created by sbatch --wrap.\n\n%s\n"


def main(arguments: list[str]) -> int:
    given, words = getopt(arguments, OF_SBATCH, permutes=False)
    typed = Options.of(given)
    if "version" in typed:
        return show_version()
    if "help" in typed or "usage" in typed:
        return show_usage("sbatch [OPTIONS] [SCRIPT [ARGUMENT...]]", OF_SBATCH)
    if words[:1] == [":"]:
        raise cannot_honour("a hetjob", "a job has one component")
    path, script = _script(typed.get("wrap"), words)
    written = [] if "wrap" in typed else directives(script, path or "sbatch")
    options = Options.of((each for each in written if each[0] != "wrap"), from_variables(), given)
    refuse_other_directives(script, has_own=bool(written) or "ignore-pbs" in options)
    connection = Connection(Home.find())
    request = _request(options, connection, path, script, words[1:])
    answer = _submit(connection, request)
    if "test-only" in options:
        say("sbatch", f"Job could run using {request.spec.cpus} processors on nodes {os.uname().nodename}")
        return 0
    if "quiet" not in options:
        for notice in answer.notices:
            say("sbatch", notice)
        print(answer.job if "parsable" in options else f"Submitted batch job {answer.job}", flush=True)
    return _wait(connection, answer.job) if "wait" in options else 0


def _script(wrapped: str | None, words: list[str]) -> tuple[str, bytes]:
    """Its path, if it has one, and its text."""
    if wrapped is not None:
        if words:
            raise OptionError("Script arguments not permitted with --wrap option")
        return "", _WRAP % os.fsencode(wrapped)
    path = _find(words[0]) if words else ""
    try:
        with open(path or sys.stdin.fileno(), "rb") as file:  # noqa: PTH123 - it may be a descriptor
            text = file.read(LARGEST_SCRIPT + 1)
    except (OSError, AttributeError):
        raise OptionError(f"Unable to open file {path or 'stdin'}") from None
    check_script(text)
    return path, text


def _find(name: str) -> str:
    """Slurm looks here first, and then on the path."""
    if "/" in name or os.access(name, os.F_OK):
        return name
    found = (f"{folder}/{name}" for folder in os.get_exec_path())
    return next((each for each in found if os.access(each, os.R_OK)), name)


def _request(
    options: Options, connection: Connection, path: str, script: bytes, arguments: list[str]
) -> Submit:
    directory, named = current_directory(), os.fsencode(path)
    name = named.rpartition(b"/")[2] or (b"wrap" if "wrap" in options else b"sbatch")
    program = (
        name if not named else named if named.startswith(b"/") else directory.rstrip(b"/") + b"/" + named
    )
    spec = Spec(
        [program, *map(os.fsencode, arguments)],
        directory,
        name.decode(errors="replace"),
        script=script,
        runs_copy=True,
    )
    environment = with_commands(job_environment(options, own_environment()), own_folder(), script)
    environment[b"SLOTWISE_HOME"] = bytes(connection.home.root)
    notify = (lambda _: None) if "quiet" in options else partial(say, "sbatch")
    request = BatchJob(options, connection.ask, notify).request(callers_request(spec, environment, True))
    spec = request.spec
    output = spec.files.output or (b"slurm-%A_%a.out" if spec.array else b"slurm-%j.out")
    spec = replace(spec, files=replace(spec.files, output=output))
    return replace(request, spec=spec, is_trial="test-only" in options)


def _submit(connection: Connection, request: Submit) -> Submitted:
    try:
        return connection.ask(request, Submitted)
    except NeverRunsError as error:
        raise OptionError(f"{error}\n{FAILED}: Requested node configuration is not available") from None
    except InputError as error:
        raise OptionError(f"{FAILED}: {error}") from None


def _wait(connection: Connection, job: int) -> int:
    """The highest exit code of the job's tasks, where a signal counts as 1."""
    from slotwise.queue.requests import Attempts, ListAttempts, Target

    while (found := connection.ask(Wait([job]), Listing).jobs[0]).state not in ENDED:
        pass
    code, after, more = int(found.state != "done"), 0, found.state != "done"
    while more:
        page = connection.ask(ListAttempts(Target(job), after, "unsuccessful", latest=True), Attempts)
        code = max([code, *(each.exit_code or 0 for each in page.ended)])
        after, more = page.ended[-1].serial if page.ended else after, page.more
    return code
