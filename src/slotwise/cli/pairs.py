"""Reads the values of an option that is repeated as NAME=VALUE."""

import click


def pairs(_context: click.Context, option: click.Parameter, assignments: tuple[str, ...]) -> dict[str, str]:
    found = {}
    for assignment in assignments:
        name, _, value = (part.strip() for part in assignment.partition("="))
        if not (name and value) or name in found:
            raise click.BadParameter(f"write {assignment!r} as {option.metavar}, once for each name")
        found[name] = value
    return found
