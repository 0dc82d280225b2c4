"""What is read from nvidia-smi, amd-smi and rocm-smi, and the variables that name their cards."""

import pytest

from slotwise.queue import gpu_tools
from slotwise.queue.gpu_variables import CUDA, HIP, ROCR, visible_devices
from slotwise.queue.machine import identify, this_host
from tests.queue.stand_ins import AMD_SMI, ROCM_SMI, install

SPLIT = """#!/bin/sh
case $1 in
-L) echo 'GPU 0: NVIDIA A100-SXM4-40GB (UUID: GPU-a0)
  MIG 1g.5gb+me   Device  0: (UUID: MIG-b0)
  MIG 1c.3g.20gb  Device  1: (UUID: MIG-b1)
  MIG 2c.3g.20gb  Device  2: (UUID: MIG-GPU-a0/2/1)
GPU 1: NVIDIA A100 (UUID: GPU-a1)
GPU 2: Tesla T4 (UUID: GPU-a2)
GPU 3: NVIDIA GB10 (UUID: GPU-a3)';;
--query-gpu=*mode*) echo '0, GPU-a0, [N/A], [N/A], Default, Enabled
1, GPU-a1, 0, 40960, Default, Enabled
2, GPU-a2, 0, 15360, Exclusive_Process, [N/A]
3, GPU-a3, [N/A], [N/A], Default, [N/A]';;
esac
"""


@pytest.fixture
def cards_by(tmp_path, monkeypatch):
    def listed(name, script):
        install(tmp_path, name, script)
        monkeypatch.setenv("PATH", str(tmp_path))
        return gpu_tools.list_cards({"PATH": str(tmp_path)}, [])

    return listed


def test_mig_devices_stand_for_their_card_with_the_memory_of_their_profile(cards_by, tmp_path):
    cards = cards_by("nvidia-smi", SPLIT)
    devices = [(each.label, each.memory) for card in cards for each in card.devices()]
    assert devices == [("0:0", 5120), ("0:1", 6826), ("0:2", 13653), ("1", 40960), ("2", 0), ("3", 0)]
    host = this_host({"PATH": str(tmp_path)})
    assert host.gpus == ("MIG-b0", "MIG-b1", "MIG-GPU-a0/2/1", "GPU-a2", "GPU-a3")
    assert host.notices == ("GPU 1 is left out: it is in MIG mode and has no MIG device.",)
    assert (identify("GPU-a0", cards), identify("0:1", cards)) == (host.gpus[:3], ("MIG-b1",))


def test_a_field_that_nvidia_smi_lacks_costs_only_itself(cards_by):
    old = """#!/bin/sh
    case $1 in -L) echo 'GPU 0: K80 (UUID: GPU-a0)';;
    *=index,uuid,memory.used,memory.total) echo 0, GPU-a0, 5, 99;;
    *=gpu_uuid,pid,process_name) echo GPU-a0, 7, a, b;;
    *) echo 'Field "x" is not a valid field.'; exit 2;; esac"""
    cards = cards_by("nvidia-smi", old)
    assert (cards[0].memory, gpu_tools.read_use(cards)) == (
        99,
        [("GPU-a0", "0", 5, 99, None, [(7, "a, b", None)])],
    )


def test_rocm_smi_gives_cards_in_the_order_of_the_drivers_nodes(cards_by, tmp_path):
    cards = cards_by("rocm-smi", ROCM_SMI)
    assert [(each.id, each.label, each.memory) for each in cards] == [
        ("0", "1", 64),
        ("1", "2", 20464),
        ("GPU-00000000009246ab", "0", 16368),
    ]
    assert this_host({"PATH": str(tmp_path)}).gpus == ("1", "GPU-00000000009246ab")
    assert this_host({"PATH": str(tmp_path), ROCR: "2,1", HIP: "1"}).gpus == ("1",)
    (tmp_path / "busy").touch()
    assert [each[2:] for each in gpu_tools.read_use(cards)[1:]] == [
        (None, 20464, None, [(4194305, "python3", 2048)]),
        (660, 16368, 4, []),
    ]


def test_amd_smi_names_partitions_by_number_since_they_share_a_uuid(cards_by):
    cards = cards_by("amd-smi", AMD_SMI)
    assert [(each.id, each.label, each.name, each.memory) for each in cards] == [
        ("0", "1", "", 24576),
        ("1", "2", "", 0),
        ("GPU-de8287300da37c72", "0", "MI300X", 196592),
    ]
    assert gpu_tools.read_use(cards)[2][2:] == (283, 196592, 87, [(7, "a", 2)])


@pytest.mark.parametrize("answer", ["", "[1, null]", '{"gpu_data": 3, "card0": 1}', "{", "ERROR:root:Driver"])
@pytest.mark.parametrize("tool", ["amd-smi", "rocm-smi"])
def test_an_amd_tool_with_no_card_to_tell_of_gives_none(cards_by, tool, answer):
    assert cards_by(tool, f"#!/bin/sh\necho '{answer}'") == []


@pytest.mark.parametrize(
    ("variables", "left"),
    [
        ({}, None),
        ({HIP: "1", CUDA: "0"}, "1"),
        ({ROCR: "2,3", CUDA: "1"}, "3"),
        ({ROCR: "2,3", HIP: "2,3"}, "2,3"),
    ],
)
def test_rocms_variables_filter_one_after_the_other(variables, left):
    assert visible_devices(variables, is_amd=True) == left
