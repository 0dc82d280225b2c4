"""Who is asking, for sources that do not say."""

import getpass
import grp
import os

from slotwise.model.job import Owner


def caller() -> Owner:
    try:
        return Owner(getpass.getuser(), grp.getgrgid(os.getgid()).gr_name)
    except (KeyError, OSError):  # a container's user may have no name
        return Owner(str(os.getuid()), str(os.getgid()))
