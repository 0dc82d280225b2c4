"""Parsers of what `scontrol` and `squeue` print."""
