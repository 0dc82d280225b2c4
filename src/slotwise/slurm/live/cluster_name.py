"""Which cluster Slurm's commands ask, where one database knows several.

It is the one that SLURM_CLUSTERS names, or else the local one. Slotwise works on one cluster at a time.
"""

import os
import shlex
from typing import Final

from slotwise.formats.settings.site_options import ONLY_ONE, one_cluster

VARIABLE: Final = "SLURM_CLUSTERS"
SACCT_OPTION: Final = '${SLURM_CLUSTERS:+"--clusters=$SLURM_CLUSTERS"}'
"""For sacct, which does not read the variable."""

# The shell may be on another machine, with a variable of its own.
_CHECK: Final = f"""\
case $SLURM_CLUSTERS in
  "") unset SLURM_CLUSTERS;;
  *,*|[Aa][Ll][Ll]) echo "SLURM_CLUSTERS is $SLURM_CLUSTERS, but it {ONLY_ONE}" >&2; exit 1;;
esac
"""


def cluster_in_environment() -> str:
    return one_cluster(os.environ.get(VARIABLE, ""), VARIABLE)


def cluster_preamble(name: str) -> str:
    """Shell lines after which Slurm's commands ask this cluster. With no name, the shell's variable holds."""
    return f"export {VARIABLE}={shlex.quote(name)}\n" if name else _CHECK
