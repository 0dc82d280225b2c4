"""Unix accounts, as the engine knows their owners."""

import grp
import os
import pwd
from functools import lru_cache

from slotwise.model.job import Owner


@lru_cache(4096)
def owner_of(uid: int) -> Owner:
    """One that has no name, as in a container, goes by its number."""
    try:
        account = pwd.getpwuid(uid)
    except KeyError:
        return Owner(str(uid))
    others = frozenset(map(_group, os.getgrouplist(account.pw_name, account.pw_gid)))
    return Owner(account.pw_name, _group(account.pw_gid), other_groups=others)


def _group(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)
