"""A guest's shell script. Values reach a command only through variables, so none is ever read as code."""

import re
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Final

from msgspec.structs import asdict

from slotwise.common.batch_system import Size
from slotwise.errors import InputError
from slotwise.formats.settings.pilots import PilotsTable, Site
from slotwise.pilots.customer import Payload, setting_up
from slotwise.pilots.rules.shapes import START_UP, usable

LARGEST_SENT: Final = 1 << 20
Values = Mapping[str, str | int]

_PIECE: Final = re.compile(r"""\$\{|\{\w+\}|\$\(|(?<!\S)#|.""", re.DOTALL)
_REFERENCES: Final = {"": '"${%s}"', '"': "${%s}", "'": "'\"${%s}\"'"}


def payload_of(
    table: PilotsTable,
    name: str,
    site: Site,
    size: Size,
    worker: str,
    values: Values,
    files: dict[str, bytes],
) -> Payload:
    """It runs the user's payload, or else the script `worker`."""
    known: Values = {"site": name, **asdict(size), **values}
    lines = [
        *exports(known),
        f'export SLOTWISE_TAG="$SLOTWISE_PILOT" SLOTWISE_END=$(($(date +%s) + {lifetime(size)}))',
        setting_up(site),
        filled(table.payload, [*known, "tag", "end", "secrets"]) or worker,
    ]
    return Payload("\n".join([*lines, ""]), files)


def lifetime(size: Size) -> int:
    """The seconds from a pilot's start to when its work must be over."""
    return max(1, int(usable(size.seconds)) + START_UP)


def exports(values: Values) -> list[str]:
    return [f"export SLOTWISE_{name.upper()}={shlex.quote(str(value))}" for name, value in values.items()]


def filled(command: str, names: Collection[str]) -> str:
    """With each `{name}` turned into its variable, as one word within or outside quotes."""
    pieces, quote, skip_to = [], "", 0
    around: list[str] = []
    for found in _PIECE.finditer(command):
        piece = found[0]
        if found.start() < skip_to:
            pass
        elif piece[0] == "{" and piece[1:-1] in names:
            piece = _REFERENCES[quote] % f"SLOTWISE_{piece[1:-1].upper()}"
        elif piece == "\\" and quote != "'":
            skip_to = found.end() + 1
        elif piece == "#" and not quote:
            skip_to = f"{command}\n".index("\n", found.start())
        elif piece in ("'", '"') and quote in ("", piece):
            quote = "" if quote else piece
        elif (piece == "$(" and quote != "'") or (piece == "(" and not quote):
            around.append(quote)
            quote = ""
        elif piece == ")" and not quote and around:
            quote = around.pop()
        pieces.append(piece)
    return "".join(pieces)


def files_to_send(table: PilotsTable, own: Mapping[str, str]) -> dict[str, bytes]:
    """`own` has paths by the names that they get, and may have empty ones."""
    paths = {Path(path).name: path for path in table.send} | {
        name: path for name, path in own.items() if path
    }
    return {name: _content(path) for name, path in paths.items()}


def _content(path: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            content = file.read(LARGEST_SENT + 1)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}", path) from None
    if len(content) > LARGEST_SENT:
        raise InputError(f"a file that pilots take along may have {LARGEST_SENT >> 20} MB at most", path)
    return content
