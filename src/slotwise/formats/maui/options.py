"""MOVED to slotwise.formats.maui.syntax"""
from slotwise.formats.maui.syntax import MauiOptions as MauiOptions  # noqa  # isort: skip  # fmt: skip  # MOVED
