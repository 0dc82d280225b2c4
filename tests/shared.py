"""Finds the public reference data, which lives beside the checkout."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("SLOTWISE_SHARED", Path(__file__).parents[2] / "shared"))


def reference(path):
    """A path under shared/reference. Without it the test is skipped, except in CI."""
    found = SHARED / "reference" / path
    if not found.exists():
        if os.environ.get("CI"):
            pytest.fail(f"{found} is missing")
        pytest.skip(f"{found} is missing", allow_module_level=True)
    return found
