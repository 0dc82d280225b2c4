"""The topologies of topology.yaml, which Slurm has had since 25.05. TopologyPlugin does not tell of them."""

import re
from typing import Final

QUERY: Final = "{ scontrol show topoconf 2>/dev/null || true; }"
_OTHER: Final = ("flat", "cluster_default")


def may_have_file(version: str) -> bool:
    return version >= "25.05"


def plugins(shown: str) -> list[str]:
    """Those in use, but for the flat one. One that is not in use is shown as `ring: {}`."""
    return [
        f"topology/{name}" for name in re.findall(r"(?m)^  (\w+):(?: true)?$", shown) if name not in _OTHER
    ]
