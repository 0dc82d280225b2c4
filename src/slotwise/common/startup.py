"""A quicker start for the programs that scripts call in loops."""

import sys
from importlib import import_module
from typing import Final

_SELDOM_USED: Final = ("inspect", "json", "toml", "yaml")


def import_msgspec_lightly() -> None:
    """Some parts wait until they are used. With `typing_extensions`, they took a fifth of sbatch's time."""
    if "msgspec" in sys.modules or "typing_extensions" in sys.modules:
        return
    absent = {f"msgspec.{name}": type(sys)(name) for name in _SELDOM_USED} | {"typing_extensions": None}
    sys.modules.update(absent)  # type: ignore[arg-type]
    try:
        package = vars(import_module("msgspec"))
    finally:
        for name in absent:
            del sys.modules[name]
    for name in _SELDOM_USED:
        package.pop(name, None)
    package["__getattr__"] = _import_part


def _import_part(name: str) -> object:
    if name not in _SELDOM_USED:
        raise AttributeError(f"module 'msgspec' has no attribute {name!r}")
    return import_module(f"msgspec.{name}")
