"""The versions of HTCondor whose startds Slotwise follows, and how they differ in reading a config.

### Versions

Slotwise was compared with the startds 23.9.6 and 25.14.1. With no version stated, it reads a config for the
later one if the config tests for a later version, uses a later template or has `+=`. A note says which was
assumed, where that matters. For a version after 25.14, an unknown template gets a note and is not refused.

| Written | 23.9.6 | 25.14.1 | From |
|---|---|---|---|
| `memory=2G` | 2 MB | 2,048 MB, with any fraction dropped first | 25 |
| `disk=10G`, `swap=4096` | Refused | 10 GB, and 4,096 KB | 25 |
| `cpus = 2, memory = 1024` | Refused | Only commas part the items | 25 |
| Device ids | Sorted, without repeats | As listed | 25 |
| `NAME += TEXT` | Taken for `=` | Appends | 25.8 |
| `1 + 2 ?: 5 * 3` | 3 | 7 | After 23.9 |
"""

from typing import Final, NamedTuple

Version = tuple[int, ...]

OLDEST: Final[Version] = (23, 9, 6)
NEWEST: Final[Version] = (25, 14, 1)
"""Slotwise was compared with these two startds."""
HOW_TO_STATE: Final = "state the version with --htcondor-version, or as a node group's htcondor_version"


class Release(NamedTuple):
    """The startd that a config is read for."""

    version: Version
    has_new_slot_rules: bool
    """As in NEWEST: sizes have units, commas part a slot type's items, and device ids stay as listed."""

    @property
    def has_tight_elvis(self) -> bool:
        """In a ClassAd expression, `?:` binds before all other operators. In OLDEST it binds last."""
        return self.version[:2] > OLDEST[:2]

    @property
    def skips_bad_slots(self) -> bool:
        """A slot that cannot be made is marked as broken or left out, and does not stop the startd."""
        return self.version >= (24, 2)

    @property
    def can_append(self) -> bool:
        """It knows `NAME += TEXT`."""
        return self.version >= (25, 8)

    def __str__(self) -> str:
        return f"HTCondor {spell_version(self.version)}"


def release_of(version: Version) -> Release:
    return Release(version, version >= (25,))


def spell_version(version: Version) -> str:
    return ".".join(map(str, version))
