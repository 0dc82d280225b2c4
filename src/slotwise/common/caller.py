"""Who is asking, for sources that do not say."""

import getpass
import os

from slotwise.model.job import Owner


def caller() -> Owner:
    try:
        import grp
    except ImportError:  # Windows has no groups
        return Owner(os.environ.get("USERNAME", ""))
    try:
        return Owner(getpass.getuser(), grp.getgrgid(os.getgid()).gr_name)
    except (KeyError, OSError):  # a container's user may have no name
        return Owner(str(os.getuid()), str(os.getgid()))
