"""`sshare`, which tools ask when `sacctmgr` lists no account. It lists none either."""

from slotwise.common.getopt import getopt
from slotwise.slurm_cli import show_version

_OPTIONS = """
    accounts|A: all|a clusters|M: format|o: long|l noheader|n parsable|p parsable2|P partition|m users|u:
    Users|U verbose|v version|V"""


def main(arguments: list[str]) -> int:
    return show_version() if "version" in dict(getopt(arguments, _OPTIONS)[0]) else 0
