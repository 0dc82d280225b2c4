"""The C library's `posix_spawn`, with arguments that are encoded beforehand.

`os.posix_spawn` encodes the whole environment at each call, which costs more than the call. And in Pythons
that are built for old systems, as conda's are, it cannot start a session.
"""

import ctypes
import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Final, NamedTuple, TypeAlias

_LIBC: Final = ctypes.CDLL(None)
_SPAWN: Final = _LIBC.posix_spawn
_SETSIGMASK, _SETSID = 0x08, 0x80
_OPAQUE: Final = ctypes.c_long * 64
"""Room for any C library's attributes or file actions. All zeros, it is an empty set of signals."""
_ATTRIBUTES: Final = _OPAQUE()
_LIBC.posix_spawnattr_init(_ATTRIBUTES)
_LIBC.posix_spawnattr_setsigmask(_ATTRIBUTES, _OPAQUE())
IS_AVAILABLE: Final = _LIBC.posix_spawnattr_setflags(_ATTRIBUTES, _SETSIGMASK | _SETSID) == 0
"""Sessions came with glibc 2.26."""
_PID: Final = (ctypes.c_int * 1)()

Streams = tuple[int, int, int]
"""The descriptors that become stdin, stdout and stderr."""
Strings: TypeAlias = "ctypes.Array[ctypes.c_char_p]"


class FileActions:
    """What connects a process to its streams."""

    def __init__(self, streams: Streams) -> None:
        self.actions, self._destroy = _OPAQUE(), _LIBC.posix_spawn_file_actions_destroy
        _LIBC.posix_spawn_file_actions_init(self.actions)
        for target, descriptor in enumerate(streams):
            if error := _LIBC.posix_spawn_file_actions_adddup2(self.actions, descriptor, target):
                raise OSError(error, os.strerror(error))

    def __del__(self) -> None:
        self._destroy(self.actions)


actions_for: Final = lru_cache(256)(FileActions)


class Environment:
    """The variables that many processes share. Each adds two of its own."""

    def __init__(self, variables: Mapping[bytes, bytes]) -> None:
        if any(not name or b"=" in name for name in variables):
            raise ValueError("illegal environment variable name")
        self._shared = _strings([b"", b"", *(name + b"=" + value for name, value in variables.items())])

    def with_entries(self, first: bytes, second: bytes) -> Strings:
        """It points into this object, which must outlive it."""
        entries = type(self._shared).from_buffer_copy(self._shared)
        entries[0], entries[1] = first, second
        return entries


class Command(NamedTuple):
    """The arguments of `execve`."""

    path: bytes
    words: Strings
    environment: Strings

    @classmethod
    def of(cls, path: bytes, words: list[bytes], environment: Strings) -> "Command":
        return cls(path, _strings(words), environment)

    def spawn(self, streams: FileActions) -> int:
        """The pid of a process that leads a new session, and has no signal blocked."""
        path, words, environment = self
        if error := _SPAWN(_PID, path, streams.actions, _ATTRIBUTES, words, environment):
            raise OSError(error, os.strerror(error))
        return _PID[0]

    def variables(self) -> dict[bytes, bytes]:
        entries = (each.partition(b"=") for each in filter(None, self.environment))
        return {name: value for name, _, value in entries}


def _strings(strings: list[bytes]) -> Strings:
    if 0 in b"".join(strings):
        raise ValueError("embedded null byte")
    return _array_of(len(strings) + 1)(*strings)


@lru_cache(64)
def _array_of(length: int) -> type[Strings]:
    return ctypes.c_char_p * length
