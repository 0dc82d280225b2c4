"""Configs that a real condor_startd 23.9.6 was started on give its layout or its refusal."""

import json

import pytest

import slotwise
from tests.shared import reference

SHARED_CASES = json.loads(reference("htcondor/slots/cases.json").read_text())["cases"]
SWAP = 1_000_000

SURPRISING = {
    "absolute-fractional-over",
    "absolute-negative",
    "abbrev-too-long",
    "arithmetic-minus",
    "bare-word",
    "multiline-commas",
    "pslot-flag-yes",
    "trailing-comment",
    "type-eleven",
    "units-memory-gb",
    "units-memory-spaced",
    "word-value",
}


def lay_out(case, folder):
    machine = case["machine"]
    (folder / "config").write_text(case["config"])
    return slotwise.slots(
        folder / "config",
        cpus=machine["cpus"],
        memory=machine["memory_mb"],
        disk=machine["disk_kb"] // 1024,
        swap=SWAP,
        resources=machine["resources"],
    ).to_dict()


@pytest.mark.parametrize("case", SHARED_CASES, ids=lambda case: case["id"])
def test_the_real_layout_or_refusal(case, tmp_path):
    if case["outcome"] == "refused":
        with pytest.raises(slotwise.InputError) as refusal:
            lay_out(case, tmp_path)
        assert refusal.value.line or case["id"] == "custom-name-shadows-prefix"
        return
    result = lay_out(case, tmp_path)
    keys = ("name", "partitionable", "cpus", "memory_mb", "resources")
    for slot, real in zip(result["slots"], case["slots"], strict=True):
        assert {key: slot[key] for key in keys} == {key: real[key] for key in keys}
        assert slot["disk_mb"] == real["disk_kb"] // 1024
        assert 100 * slot["swap_mb"] / SWAP == pytest.approx(real["swap_percent"], abs=0.0051)
    assert bool(result["surprises"]) == (case["id"] in SURPRISING)
