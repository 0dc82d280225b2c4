"""Which cluster Slurm's commands ask, where one database knows several.

It is the one that SLURM_CLUSTERS names, or else the local one. Slotwise works on one cluster at a time.
"""

import os
import re
import shlex
from typing import Final

from slotwise.errors import InputError

VARIABLE: Final = "SLURM_CLUSTERS"
SACCT_OPTION: Final = '${SLURM_CLUSTERS:+"--clusters=$SLURM_CLUSTERS"}'
"""For sacct, which does not read the variable."""

_ONLY_ONE: Final = "must name one cluster, since Slotwise works on one at a time"
# The shell may be on another machine, with a variable of its own.
_CHECK: Final = f"""\
case $SLURM_CLUSTERS in
  "") unset SLURM_CLUSTERS;;
  *,*|[Aa][Ll][Ll]) echo "SLURM_CLUSTERS is $SLURM_CLUSTERS, but it {_ONLY_ONE}" >&2; exit 1;;
esac
"""


def one_cluster(name: str, where: str = VARIABLE) -> str:
    """The name, which may be empty. `where` is what gave it."""
    if name.lower() == "all" or re.search(r"[,\s]", name):
        raise InputError(f"{where} is {name!r}, but it {_ONLY_ONE}")
    return name


def cluster_in_environment() -> str:
    return one_cluster(os.environ.get(VARIABLE, ""))


def cluster_preamble(name: str) -> str:
    """Shell lines after which Slurm's commands ask this cluster. With no name, the shell's variable holds."""
    return f"export {VARIABLE}={shlex.quote(name)}\n" if name else _CHECK
