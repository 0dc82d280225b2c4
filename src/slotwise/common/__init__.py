"""Helpers that know nothing of scheduling: units, text, files, host lists, ssh and the event loop."""
