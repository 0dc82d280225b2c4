"""The programs here use one workflow tool each, as its users would, in the tools' own environment."""

import subprocess
import time

OUTLAST = "slotwise update $SLOTWISE_JOB_ID --time 1s; sleep 1000"
"""A line that runs into its job's limit. Slurm's shortest is a minute, so it brings that forward."""


def until(condition, what):
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return value


def states():
    """By job's id."""
    listed = subprocess.check_output(["sacct", "-XnP", "-o", "JobID,State"], text=True)
    return {job: state.split()[0] for job, state in (line.split("|") for line in listed.splitlines())}


def until_states(*wanted):
    until(lambda: sorted(states().values()) == sorted(wanted), f"jobs that are {wanted}")
