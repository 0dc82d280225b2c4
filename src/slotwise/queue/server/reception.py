"""The clients' connections: who each is, what it has asked, and the answers on their way back."""

import os
import time
from collections import Counter
from functools import partial
from typing import Final

from msgspec import DecodeError, Raw, msgpack

from slotwise import __version__
from slotwise.common.event_loop import EventLoop
from slotwise.queue import sockets
from slotwise.queue.home import Home
from slotwise.queue.requests import LARGEST_REQUEST, AnyRequest, Describe, Failure, Shutdown, Wait

MOST_CONNECTIONS: Final = 4000
"""Of one user."""
_ENVELOPE: Final = msgpack.Decoder(tuple[str, Raw])
_REQUEST: Final = msgpack.Decoder(AnyRequest)


class Question:
    def __init__(self, channel: sockets.Channel, uid: int, request: AnyRequest) -> None:
        self.channel: Final = channel
        self.uid: Final = uid
        self.request: Final = request
        self.is_new = True
        self.awaited: Final = sorted(request.jobs, reverse=True) if isinstance(request, Wait) else []
        """Those jobs of a `Wait` that have not been seen to end."""
        self.deadline: Final = _deadline(request)
        """By the monotonic clock."""


class Reception:
    def __init__(self, home: Home, loop: EventLoop) -> None:
        self.questions: Final[dict[sockets.Channel, Question]] = {}
        """Those that have no answer yet. A connection asks one at a time."""
        self.connections: Final[Counter[int]] = Counter()
        self._loop: Final = loop
        self._is_shared: Final = home.is_shared()
        self._listener: Final = sockets.listen(home.socket, 0o666 if self._is_shared else 0o600)
        self._listener.setblocking(False)
        loop.watch(self._listener.fileno(), self._accept)

    def reply(self, question: Question, answer: object) -> None:
        del self.questions[question.channel]
        self._send(question.channel, answer)

    def close(self) -> None:
        self._listener.close()

    def _send(self, channel: sockets.Channel, answer: object) -> None:
        channel.send((answer, None) if isinstance(answer, Failure) else (None, answer))

    def _accept(self) -> None:
        if (connection := sockets.accept(self._listener)) is None:
            return
        channel, (_, uid) = sockets.Channel(connection, LARGEST_REQUEST), sockets.peer(connection)
        self.connections[uid] += 1
        channel.watch(self._loop, partial(self._listen, channel, uid))

    def _listen(self, channel: sockets.Channel, uid: int) -> None:
        for message in channel.receive():
            if channel in self.questions or channel.unsent:
                channel.is_closed = True
            elif isinstance(request := self._understand(message, uid), Failure):
                self._send(channel, request)
            else:
                self.questions[channel] = Question(channel, uid, request)
        if channel.is_closed or self.connections[uid] > 2 * MOST_CONNECTIONS:
            self.questions.pop(channel, None)
            self.connections[uid] -= 1
            channel.close()

    def _understand(self, message: bytes, uid: int) -> AnyRequest | Failure:
        if not self._is_shared and uid != os.geteuid():
            return Failure("this queue is another user's, and private", False)
        if self.connections[uid] > MOST_CONNECTIONS:
            return Failure(
                f"a user may have {MOST_CONNECTIONS:,} commands talking to the queue at a time", False
            )
        version = __version__
        try:
            version, body = _ENVELOPE.decode(message)
            request: AnyRequest = _REQUEST.decode(body)
        except (DecodeError, RecursionError) as error:
            if version == __version__:
                return Failure(f"the server cannot use this request: {error}", True)
        else:
            if version == __version__ or isinstance(request, Describe | Shutdown):
                return request
        return Failure(
            f"the server is Slotwise {__version__}, and this is {version[:20]}. "
            "Replace it with: slotwise server stop; slotwise server start. Running jobs go on",
            False,
        )


def _deadline(request: AnyRequest) -> float | None:
    return (
        time.monotonic() + request.timeout
        if isinstance(request, Wait) and request.timeout is not None
        else None
    )
