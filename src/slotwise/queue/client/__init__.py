# ruff: noqa
"""The client's side of the queue, behind `slotwise.Queue` and the commands. Start with `session.py`."""
