"""`submit` without Click must read its flags as Click does."""

import subprocess
import sys

import pytest

from slotwise.cli import options, quick_submit
from slotwise.cli.submit import submit
from slotwise.errors import InputError
from tests.queue.conftest import rig  # noqa: F401

TABLE = " ".join([quick_submit.TEXTS, quick_submit.NUMBERS, quick_submit.LISTS, quick_submit.SWITCHES])


@pytest.mark.parametrize("entry", TABLE.split())
def test_each_flag_means_what_it_does_to_click(entry):
    names = entry.rstrip(":").split("|")
    flags = [[f"-{'-' * (len(name) > 1)}{name}", *["3"] * entry.count(":")] for name in names * 2]
    words = [*(word for flag in flags for word in flag), "echo", "--hold"]
    with submit.make_context("submit", list(words)) as context:
        wanted = options.typed(context.params)
    assert quick_submit.parse(words) == (
        {k: v for k, v in wanted.items() if k != "command"},
        ["echo", "--hold"],
    )


@pytest.mark.parametrize("flag", ["--hol", "--wait", "--help", "--cpus=x"])
def test_any_other_flag_is_left_to_click(flag):
    with pytest.raises(InputError):
        quick_submit.parse([flag, "true"])


def test_it_submits_without_click_and_leaves_a_mistake_to_it(rig):  # noqa: F811
    def call(*flags):
        words = [sys.executable, "-X", "importtime", "-m", "slotwise", "submit", *flags, "--", "true"]
        return subprocess.run(words, capture_output=True, text=True)

    done = call("--hold", "-t", "90")
    assert (done.stdout, rig.job(1).limit, rig.job(1).state) == ("1\n", 90, "held")
    assert "note: --time 90 is in seconds" in done.stderr and " click\n" not in done.stderr
    refused = call("-c", "100000")
    assert refused.returncode == 2 and refused.stderr.count("could never run") == 1
