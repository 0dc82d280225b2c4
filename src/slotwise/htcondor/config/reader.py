"""Reads a config as condor_startd does: the file, what it includes, and then its local files.

A command is never run. A notice names each one whose output is therefore missing.
A statement that the startd refuses raises ValueError, to which the reader adds the file and line.

## HTCondor's config

`slotwise slots` and `htcondor_config` read macros with defaults and the `STARTD.` prefix, the `$` functions,
continuations, `@=` blocks, `if`, `use`, `AUTO_USE_`, `include`, `error`, `warning`, `LOCAL_CONFIG_DIR` and
`LOCAL_CONFIG_FILE`. Counts and flags are ClassAd expressions. These differ from the startd:

- No command is run, and a note names each one. GPUs exist only if the config or `--resource` states them, and
  a test of a discovered device's properties is not checked.
- An execute directory need not exist. A relative path is sought beside the file that names it, and then in
  the working folder.
- `$RANDOM_CHOICE` and `$RANDOM_INTEGER` give their first value, and `_CONDOR_` variables are not read.
- Only the defaults and templates that bear on slots are defined. A ClassAd function that Slotwise lacks, such
  as `time()`, is refused by name.

A copy of a config still names paths such as `/etc/condor/config.d`. Slotwise looks for the end of such a path
in the config's folder and the three above it. The copy wins even if this machine has the original, and a note
names it.

A config may have {MOST_FILES} files of {MOST_BYTES:bytes} together. Includes may nest {DEEPEST_INCLUDE} deep,
`if`s {DEEPEST_IF} and expressions {htcondor.classad.DEEPEST}. A value may have
{htcondor.config.macros.LONGEST_VALUE:bytes} and {htcondor.config.macros.MOST_SUBSTITUTIONS} substitutions,
and a regular expression 2 s. There may be {formats.slots.MOST_SLOTS} slots,
{htcondor.config.slot_types.MOST_ITEMS} items in a slot type, and {htcondor.config.machine.MOST_RESOURCES}
custom resources of {htcondor.config.machine.MOST_IDS} ids. A config that uses the host's name may be applied
to {htcondor.config.startd.MOST_NAMED_HOSTS} nodes.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from os.path import exists, isdir, realpath
from pathlib import Path
from typing import Final

from slotwise.common.files import GZIP_MAGIC, Source
from slotwise.errors import InputError
from slotwise.formats.config_files import Locator, Place, matching
from slotwise.htcondor.classad import SPACE, split_list
from slotwise.htcondor.config.macros import Macros, quoted
from slotwise.htcondor.config.templates import look_up_template, template_settings
from slotwise.htcondor.config.versions import OLDEST, Version

DEEPEST_INCLUDE: Final = 20
DEEPEST_IF: Final = 63
MOST_FILES: Final = 10_000
MOST_BYTES: Final = 1 << 24
"""Of all files together."""

_TOO_MUCH: Final = f"a config may have {MOST_FILES:,} files and {MOST_BYTES >> 20} MB at most"
# Words between the name and the operator are options of `include` and `use`. Elsewhere they are ignored.
_STATEMENT: Final = re.compile(r"(?as)([^\s=:]*+)(?:\s([^=:@]*+))?(=|:|@=)\s*(.*)")
_IGNORED_FILES: Final = r"^[.#]|~$|\.(pl|py|sh|rpmsave|rpmnew|dpkg-old|dpkg-dist|cfsaved)$"
_CONDITIONAL: Final = re.compile(r"(?is):?(if|elif|else|endif)(?:\s+|$)(.*)")
_TRUTHS: Final = {"true": True, "yes": True, "t": True, "false": False, "no": False, "f": False}
_NUMBER: Final = r"-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"

Lines = Iterator[tuple[int, str]]


def read_config(path: Path, macros: Macros, texts: dict[Path, bytes]) -> None:
    """Defines the macros of a config file, or of a folder of them such as config.d.

    `texts` keeps the files for a second reading, which a pipe would not allow.
    """
    reader = _ConfigReader(macros, path, texts)
    for file in reader.files_in(path) if isdir(path) else [path]:  # noqa: PTH112 - never raises
        reader.read(file, Place())
    folders = reader.read_local_folders()
    reader.read_local_files()
    reader.read_local_folders(unless=folders)
    reader.use_automatic_templates()


class _ConfigReader:
    """Runs a config's statements in order, and so defines its macros."""

    def __init__(self, macros: Macros, config: Path, texts: dict[Path, bytes]) -> None:
        self._macros, self._config, self._texts = macros, config, texts
        self._locator = Locator(config, "condor_config", macros.notices)
        self._reading: list[str] = []
        self._files = self._bytes = 0

    def read(self, path: Path, origin: Place, required: bool = True) -> None:
        if len(self._reading) == DEEPEST_INCLUDE:
            raise origin.error(f"includes are nested {DEEPEST_INCLUDE} deep; does a file include itself?")
        text = self._text(self._locator.followed(path, self._reading), origin, required)
        self._reading.append(realpath(path) if text else "")
        self._read_lines(_logical_lines(text), str(path))
        self._reading.pop()

    def read_local_folders(self, unless: str = "") -> str:
        listed, place = self._macros.value("LOCAL_CONFIG_DIR"), self._macros.place("LOCAL_CONFIG_DIR")
        names = split_list(listed) if listed != unless else []
        if len(names) > MOST_FILES:
            raise place.error(_TOO_MUCH)
        for folder in self._locator.locate_all(names, place, self._reading):
            is_read = isdir(folder) and folder.samefile(self._config)  # noqa: PTH112 - never raises
            for file in () if is_read else self.files_in(folder):
                self.read(file, place, self._local_files_are_required())
        return listed

    def read_local_files(self) -> None:
        """A local file may change the list, which then starts again without those already read."""
        required = self._local_files_are_required()
        listed, waiting, done = "", list[str](), set[str]()
        while True:
            if (now := self._macros.value("LOCAL_CONFIG_FILE")) and now != listed:
                listed, place = now, self._macros.place("LOCAL_CONFIG_FILE")
                waiting = [name for name in ([now] if "|" in now else split_list(now)) if name not in done]
            if not waiting:
                return
            name = waiting.pop(0)
            done.add(name)
            self._read_source(name, place, required)

    def use_automatic_templates(self) -> None:
        """`AUTO_USE_FEATURE_GPUs = CONDITION`. The startd passes over one that is faulty."""
        for name, _, place in self._macros:
            if match := re.fullmatch("(?i)AUTO_USE_([a-z]+)_(.+)", name):
                with suppress(ValueError):
                    is_known = look_up_template(match[1], match[2], self._macros)
                    is_used = is_known and _test(self._macros.value(name), self._macros, place)
                    if is_used:
                        self._use(match[1], match[2], place)

    def files_in(self, folder: Path) -> list[Path]:
        knob = "LOCAL_CONFIG_DIR_EXCLUDE_REGEXP"
        try:
            names = sorted(file.name for file in folder.iterdir() if not file.is_dir())
            if self._macros.find(knob) is None:
                ignored = set(filter(re.compile(_IGNORED_FILES).search, names))
            else:
                ignored = matching(self._macros.value(knob) or "$^", names, "search")
            return [folder / name for name in names if name not in ignored]
        except (re.error, RecursionError, OverflowError) as error:
            raise self._macros.error(knob, f"{knob} is no regular expression: {error}") from None
        except TimeoutError as error:
            raise self._macros.error(knob, f"{knob}: {error}") from None
        except (OSError, ValueError):
            self._macros.notices.append(f"the folder {folder} cannot be read here, so it was passed over")
            return []

    def _local_files_are_required(self) -> bool:
        return not self._macros.value("REQUIRE_LOCAL_CONFIG_FILE").lower().startswith(("f", "0"))

    def _text(self, path: Path, origin: Place, required: bool) -> str:
        try:
            if path not in self._texts:
                with path.open("rb") as file:
                    self._texts[path] = file.read(MOST_BYTES + 1)
            content = self._texts[path]
        except (OSError, ValueError) as error:
            what, content = path if origin.path or self._files else "it", b""
            if required:
                raise origin.error(f"cannot read {what}: {getattr(error, 'strerror', error)}") from None
        self._files, self._bytes = self._files + 1, self._bytes + len(content)
        if self._files > MOST_FILES or self._bytes > MOST_BYTES:
            raise InputError(_TOO_MUCH, path)
        if content.startswith(GZIP_MAGIC):
            raise InputError("the startd cannot read gzip; unpack the file", path)
        Source(BytesIO(content.removeprefix(BOM_UTF8)), str(path))  # refuses UTF-16 and archives by name
        if content.startswith(BOM_UTF8):
            raise InputError(
                "the startd cannot read a byte order mark; save the file as UTF-8 without one", path, 1
            )
        if lone := re.search(rb"\r[^\s]", content):
            place = Place(str(path), content.count(b"\n", 0, lone.start()) + 1)
            problem = "a carriage return alone ends no line, so the lines run together"
            self._macros.surprise(place, problem, "save the file with line feeds")
        return content.decode(errors="replace")

    def _read_lines(self, lines: Lines, path: str) -> None:
        conditionals = _Conditionals(self._macros)
        for number, line in lines:
            place = Place(path, number)
            try:
                if conditional := _CONDITIONAL.match(line):
                    conditionals.follow(conditional[1].lower(), conditional[2], place)
                elif conditionals.active:
                    self._read_statement(line, lines, place)
            except InputError:
                raise
            except ValueError as error:
                raise place.error(str(error)) from None
        conditionals.close()

    def _read_statement(self, line: str, following: Lines, place: Place) -> None:
        if line[0] in SPACE:
            raise ValueError("the startd cannot read an indented last line unless a line feed ends it")
        if not (match := _STATEMENT.match(line)):
            if not re.fullmatch(r"\[\S*", line):
                raise ValueError(f"expected NAME = VALUE, not {quoted(line)}")
            return
        name, options, operator, text = match.groups("")
        keyword = name.lower().removeprefix("@") if operator == ":" else ""
        if keyword == "use":
            self._use(self._macros.expand(options.strip(), place), text, place)
        elif keyword == "include":
            self._include(options.split(), self._macros.expand(text, place), place)
        elif keyword == "error":
            raise ValueError(f"the config stops the startd: {self._macros.expand(text, place)}")
        elif keyword == "warning":
            self._macros.notice(place, self._macros.expand(text, place))
        else:
            text = _block(text, following) if operator == "@=" else text
            name = self._macros.expand(name, place)
            self._define(name, self._appended(name, options.lstrip(), text, place), place)

    def _appended(self, name: str, options: str, text: str, place: Place) -> str:
        """`NAME += TEXT` puts a space between the two, and `+,=` or the like puts that sign."""
        if not (match := re.fullmatch(r"\+([,;&|*]?)", options)):
            return text
        self._macros.has_recent_syntax = True
        if not self._macros.release.can_append:
            problem = f"{self._macros.release} takes `{options}=` for `=`"
            self._macros.surprise(place, problem, f"write {name} = $({name}) ...")
            return text
        return (match[1] or " ").join(filter(None, (self._macros.raw(name) and f"$({name})", text)))

    def _define(self, name: str, text: str, place: Place) -> None:
        if not re.fullmatch(r"[\w./]+", name, re.ASCII):
            raise ValueError(f"{quoted(name)} cannot be the name of a macro")
        self._macros.define(name, text, place)

    def _use(self, category: str, uses: str, place: Place) -> None:
        for name, text in template_settings(category, uses, self._macros, place):
            self._define(name, text, place)

    def _include(self, options: list[str], source: str, place: Place) -> None:
        optional = options[:1] in (["ifexist"], ["ifexists"])
        match options[optional:]:
            case []:
                self._read_source(source, place, required=not optional)
            case ["command" | "output", "into", name, *_]:
                cache = self._locator.locate(self._macros.expand(name, place), place, self._reading)
                if exists(cache):  # noqa: PTH110 - never raises
                    self.read(cache, place)
                else:
                    self._skip(source, place)
            case ["command" | "output", *_]:
                self._skip(source, place)
            case _:
                raise ValueError("between include and the colon, only ifexist, command and into may stand")

    def _read_source(self, name: str, place: Place, required: bool) -> None:
        if "|" in name:
            self._skip(name.rstrip("| "), place)
        else:
            self.read(self._locator.locate(name, place, self._reading), place, required)

    def _skip(self, command: str, place: Place) -> None:
        self._macros.notice(place, f"{quoted(command)} was not run, so what it sets is missing")


def _block(tag: str, following: Lines) -> str:
    lines: list[str] = []
    for _, line in following:
        if line == f"@{tag}":
            return "\n".join(lines)
        lines.append(line)
    raise ValueError(f"no line @{tag} ends this block")


def _logical_lines(text: str) -> Lines:
    """Lines with their continuations, each with the number of its first. Comments are left out."""
    *ended, last = text.split("\n")
    first, pieces, old_comments = 0, list[str](), False
    for number, written in enumerate(ended, 1):
        line = written.strip(SPACE)
        if line.startswith("#") and not old_comments:
            if not pieces:
                old_comments = line.lower() == "#opt:oldcomment"
                continue
            line = line[-1]  # the last character stays, in case it is a backslash
        first = first if pieces else number
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            whole, pieces = "".join(pieces), []
            old_comments &= whole.lower() != "#opt:newcomment"
            yield from _unless_comment(first, whole)
    # A last line without a line feed is not trimmed.
    yield from _unless_comment(first if pieces else len(ended) + 1, "".join(pieces) + last)


def _unless_comment(number: int, line: str) -> Lines:
    if line.strip(SPACE) and not line.startswith("#"):
        yield number, line


@dataclass
class _Branch:
    place: Place
    active: bool = False
    settled: bool = False
    """No later branch of this `if` can be taken."""
    in_else: bool = False


class _Conditionals:
    """The `if`s that are open in one file."""

    def __init__(self, macros: Macros) -> None:
        self._macros = macros
        self._open: list[_Branch] = []

    @property
    def active(self) -> bool:
        return not self._open or self._open[-1].active

    def follow(self, keyword: str, condition: str, place: Place) -> None:
        if keyword == "if":
            if len(self._open) == DEEPEST_IF:
                raise ValueError(f"ifs are nested more than {DEEPEST_IF} deep")
            self._open.append(_Branch(place, settled=not self.active))
        elif not self._open:
            raise ValueError(f"this {keyword} has no if")
        if keyword == "endif":
            self._open.pop()
        else:
            self._branch(keyword, condition, place)

    def close(self) -> None:
        if self._open:
            raise self._open[-1].place.error("this if has no endif")

    def _branch(self, keyword: str, condition: str, place: Place) -> None:
        branch = self._open[-1]
        if branch.in_else:
            raise ValueError(f"{keyword} cannot follow else")
        branch.in_else = keyword == "else"
        if branch.settled:
            branch.active = False
        else:
            branch.active = branch.settled = branch.in_else or _test(condition, self._macros, place)


def _test(condition: str, macros: Macros, place: Place) -> bool:
    """Whether a condition holds. What it tells of the config's version is noted in the macros."""
    text = macros.expand(condition, place).strip()
    plain = text.removeprefix("!").strip()
    is_met = False if not plain and "$" in condition else _is_met(plain.lower(), macros)
    return is_met != text.startswith("!")


def _is_met(text: str, macros: Macros) -> bool:
    if text in _TRUTHS:
        return _TRUTHS[text]
    if re.fullmatch(_NUMBER, text):
        return float(text) != 0
    if match := re.fullmatch(r"defined(?:\s+use\s+(\w+)(?::(\w*))?|\s+([\w./]+))?", text):
        category, template, name = match.groups("")
        return look_up_template(category, template, macros) if category else _is_defined(name, macros)
    if match := re.fullmatch(r"version(?=.*\s)\s*(!?)([<=>]=?)\s*v?(\d{1,9}(?:\.\d{1,9}){1,2})", text):
        return _version_is(match[2], tuple(map(int, match[3].split("."))), macros) != bool(match[1])
    raise ValueError(
        f"{quoted(text)} is no condition for `if`, which takes true, false, a number, `defined NAME` or"
        " `version >= 23.9`; put an expression in a macro and write `if $INT(MACRO)`"
    )


def _is_defined(word: str, macros: Macros) -> bool:
    return bool(word in _TRUTHS or re.fullmatch(_NUMBER, word) or macros.raw(word))


def _version_is(comparison: str, version: Version, macros: Macros) -> bool:
    if version[0] < 6:
        raise ValueError("no version of HTCondor is below 6")
    macros.tests_version = True
    macros.has_recent_syntax |= version > OLDEST
    own = macros.release.version[: len(version)]
    return ("=" if own == version else "<" if own < version else ">") in comparison
