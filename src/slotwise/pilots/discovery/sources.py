"""GLUE entries from a file or a BDII, and the allow list."""

import re
import subprocess
import tempfile
import threading
from typing import Final
from urllib.parse import unquote

from slotwise.common.files import read_text
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import DiscoveryTable
from slotwise.infoprovider.ldif_entries import LONGEST, Entry, read_entries
from slotwise.pilots.discovery import glue1, glue2

MOST_ENTRIES: Final = 200_000
LONGEST_LIST: Final = 1 << 20
_URL: Final = re.compile(r"(ldaps?://(?:[\w.-]+|\[[\da-f:]+\]))(:\d+)?(?:/([^?]*))?", re.IGNORECASE)
_NO_SUCH_BASE: Final = 32
_CLASSES: Final = "".join(f"(objectClass={name})" for name in (*glue1.CLASSES, *glue2.CLASSES))


def allow_list(table: DiscoveryTable) -> list[str]:
    text = re.sub("#.*", "", read_text(table.allow_file, LONGEST_LIST)) if table.allow_file else ""
    names = (name.strip("\"'") for name in re.split(r"[\s,;]+", text))
    return list(dict.fromkeys(filter(None, [*table.allow, *names])))


def entries_of(table: DiscoveryTable) -> list[Entry]:
    if "://" not in table.source:
        return read_entries(table.source)
    if not (url := _URL.fullmatch(table.source)):
        raise InputError(f"write a BDII's address as ldap://HOST[:PORT][/BASE], not {table.source!r}")
    server = url[1] + (url[2] or ":2170")
    bases = [unquote(url[3])] if url[3] else ["o=glue", "o=grid"]
    return [entry for base in bases for entry in _search(server, base, table.timeout)]


def _search(server: str, base: str, seconds: int) -> list[Entry]:
    command = ["ldapsearch", "-xLLL", "-z", str(MOST_ENTRIES), "-H", server, "-b", base, f"(|{_CLASSES})"]
    with tempfile.NamedTemporaryFile() as file:
        try:
            file.write(_answer(command, seconds))
            file.flush()
            return read_entries(file.name)
        except FileNotFoundError:
            raise InputError("asking a BDII needs ldapsearch, from OpenLDAP's client tools") from None
        except (InputError, UnreachableError) as error:
            cause = error.problem if isinstance(error, InputError) else error
            raise UnreachableError(f"the BDII {server} cannot be read: {cause}") from None


def _answer(command: list[str], seconds: int) -> bytes:
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors) as search,
    ):
        assert search.stdout
        timer = threading.Timer(seconds, search.kill)
        timer.start()
        try:
            answer = search.stdout.read(LONGEST + 1)
            if len(answer) > LONGEST:
                raise UnreachableError(f"its answer is larger than {LONGEST >> 20} MB")
            status = search.wait()
        finally:
            timer.cancel()
            search.kill()
        if status in (0, _NO_SUCH_BASE):
            return answer
        errors.seek(0)
        said = " ".join(errors.read(300).decode(errors="replace").split())
        raise UnreachableError(f"no answer in {seconds} s" if status < 0 else said)
