"""`--site` in the engine and in snapshots: a feature that a site's pilots have, and its jobs ask for."""

from typing import Final

LOCAL: Final = "local"
"""What `--site` calls the server's own machine."""
_PREFIX: Final = "site:"


def site_features(site: str) -> frozenset[str]:
    return frozenset([_PREFIX + site] if site else [])


def site_in(features: frozenset[str]) -> str:
    return next((each.removeprefix(_PREFIX) for each in features if each.startswith(_PREFIX)), "")
