"""`sacctmgr`, for tools that check an account before they use it. The queue takes any, and so lists none."""

from slotwise.common.getopt import getopt
from slotwise.errors import InputError
from slotwise.slurm_cli import show_version

_OPTIONS = (
    "associations|s immediate|i noheader|n parsable|p parsable2|P quiet|Q readonly|r verbose|v version|V"
)


def main(arguments: list[str]) -> int:
    given, words = getopt(arguments, _OPTIONS)
    if "version" in dict(given):
        return show_version()
    if not (words and any(verb.startswith(words[0].lower()) for verb in ("list", "show"))):
        raise InputError("Slotwise's queue takes any account or QOS, and keeps no list of them to change")
    return 0
