"""The rules that decide which pilots to submit, cancel and retire. Each is a pure function."""

from slotwise.pilots.facts import Rule
from slotwise.pilots.rules.adaptive import adaptive
from slotwise.pilots.rules.keep_queued import keep_queued

RULES: dict[str, Rule] = {"adaptive": adaptive, "keep-queued": keep_queued}
