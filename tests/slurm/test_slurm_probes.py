"""Advice on recorded states of real Slurms, against what really became of jobs submitted to them."""

import json
from dataclasses import replace

import pytest

import slotwise
from slotwise.slurm.live import read_recorded
from tests.shared import reference
from tests.testbed.slurm import RECORDED_VERSIONS

SCENARIOS = reference("slurm/scenarios")


def advise(snapshot, probe):
    memory = probe["mem_mb_per_node"]
    return slotwise.when(
        replace(snapshot, time=probe["submitted_at"]),
        time=60 * (probe["time_min"] or probe["minutes"]),
        nodes=probe["nodes"],
        cpus=probe["cpus_per_node"],
        memory=32_000 if memory == 0 else memory,  # --mem=0 is all of a node's
        gpus=probe["gpus_per_node"],
        partition=probe["partition"],
        nodelist=probe["nodelist"],
        user="carol",
    )


@pytest.mark.parametrize("version", RECORDED_VERSIONS)
def test_no_wrong_answer_is_certain_and_nearly_all_answers_are_right(version):
    answers = [
        (f"{path.parts[-3]}: {probe['args']}", probe["started"], advise(read_recorded(path.parent), probe))
        for path in sorted(SCENARIOS.glob(f"*/{version}/probes.json"))
        for probe in json.loads(path.read_text())["probes"]
    ]
    wrong = [(what, answer) for what, started, answer in answers if answer.starts_now != started]
    assert len(answers) == 108
    assert [what for what, answer in wrong if answer.certain] == []
    assert len(wrong) <= 8, [what for what, _ in wrong]
    assert sum(answer.certain for *_, answer in answers) >= 90
