"""Slotwise: a batch scheduler that can be rehearsed."""

from slotwise.compiled import use_build_if_fresh

__version__ = "0.1.0"
COMPILED = use_build_if_fresh()
