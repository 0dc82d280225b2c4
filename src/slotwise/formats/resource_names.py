"""A resource's name matches whatever its letter case, because every reader makes it lower case."""

from collections.abc import Mapping
from typing import TypeVar

from slotwise.model.resources import CLASS_SLOTS

T = TypeVar("T")


def resource_name(written: str) -> str:
    """A class's slots keep the case of the class."""
    return written if written.startswith(CLASS_SLOTS) else written.lower()


def by_resource_name(values: Mapping[str, T]) -> dict[str, T]:
    return {resource_name(written): value for written, value in values.items()}
