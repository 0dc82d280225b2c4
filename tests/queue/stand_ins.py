"""Stand-ins for the makers' tools. Each process that is on a card is a file in the folder `apps`."""

NVIDIA_SMI = """#!/bin/sh
cd "${0%/*}"
case $1 in
-L) for n in 0 1; do echo "GPU $n: NVIDIA A100 (UUID: GPU-a$n)"; done;;
--query-gpu=*,utilization.gpu) for n in 0 1; do echo "$n, GPU-a$n, 900, 40960, 7$n"; done;;
--query-gpu=*,compute_mode,mig.mode.current)
  for n in 0 1; do echo "$n, GPU-a$n, 3, 40960, Default, [N/A]"; done;;
--query-compute-apps=gpu_uuid,pid,used_memory,process_name) cat apps/* 2>/dev/null || true;;
*) exit 2;;
esac
"""
ROCM_SMI = """#!/bin/sh
case "$*" in
--showuniqueid*--json) echo 'WARNING: AMD GPU device(s) is/are in a low-power state.
{"card0": {"Unique ID": "0x9246ab", "VRAM Total Memory (B)": "17163091968", "Node ID": "3",
  "VRAM Total Used Memory (B)": "692142080", "Card Series": "Navi 21", "GPU use (%)": "4"},
 "card1": {"Unique ID": "N/A", "VRAM Total Memory (B)": "67108864", "Card series": "Raphael", "Node ID": "1"},
 "card2": {"Unique ID": "N/A", "VRAM Total Memory (B)": "21458059264", "Node ID": "2"}, "system": {}}';;
"--showpids --json") echo '{"system": {"PID4194305": "python3, 1, 2147483648, 0, 0"}}';;
--showpidgpus) [ ! -e "${0%/*}/busy" ] ||
  printf 'PID 9 is using 0 DRM device(s)\\nPID 4194305 is using 1 DRM device(s):\\n2 \\n=====\\n';;
*) exit 2;;
esac
"""
AMD_SMI = """#!/bin/sh
case "$*" in
"list -e --json") echo '[{"gpu": 0, "node_id": 5, "hip_uuid": "GPU-de8287300da37c72"},
  {"gpu": 1, "node_id": 3, "hip_uuid": "GPU-00000000000000ff"},
  {"gpu": 2, "node_id": 4, "hip_uuid": "GPU-00000000000000ff"}]';;
metric*) echo '{"gpu_data": [{"gpu": 0, "usage": {"gfx_activity": {"value": 87, "unit": "%"}}, "mem_usage":
  {"used_vram": {"value": 283, "unit": "MB"}, "total_vram": {"value": 196592, "unit": "MB"}}},
  {"gpu": 1, "usage": "N/A", "mem_usage": {"total_vram": 24576}}, {"gpu": 2, "mem_usage": "N/A"}]}';;
static*) echo '[{"gpu": 0, "asic": {"market_name": "MI300X"}}]';;
process*) echo '[{"gpu": 1, "process_list": [{"process_info": "No running processes detected"}]}, {"gpu": 0,
  "process_list": [{"process_info": {"name": "a", "pid": 7,
  "memory_usage": {"vram_mem": {"value": 2097152, "unit": "B"}}}},
  {"process_info": {"name": "b", "pid": 8, "memory_usage": {"vram_mem": {"value": 0, "unit": "B"}}}}]}]';;
*) exit 2;;
esac
""".replace("\n  ", " ")
GATED = "until [ -e go ]; do sleep 0.05; done"


def install(folder, name, script):
    (folder / "apps").mkdir(exist_ok=True)
    (folder / name).write_text(script)
    (folder / name).chmod(0o755)


def using(megabytes, then=GATED):
    """A command that shows on its card with so much memory."""
    return [
        "sh",
        "-c",
        f'echo "$CUDA_VISIBLE_DEVICES, $$, {megabytes}, python" > apps/$$; {then}; rm apps/$$',
    ]
