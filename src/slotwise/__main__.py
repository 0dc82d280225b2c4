"""Runs the command line as `python -m slotwise`."""

from slotwise.cli import main

main()
