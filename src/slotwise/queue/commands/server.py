"""Starting, configuring and stopping the queue's server. Other requests start it by themselves."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from slotwise.queue.commands.link import Link
from slotwise.queue.requests import Load, Server

File = str | PathLike[str] | None


class ServerControl:
    def __init__(self, link: Link) -> None:
        self._link = link

    def status(self) -> Server | None:
        """None if no server runs."""
        with self._link.connection() as connection:
            return connection.describe()

    def start(
        self,
        *,
        cluster: File = None,
        classes: File = None,
        settings: Mapping[str, object] | None = None,
        shared: bool = False,
    ) -> Server:
        """A server that already runs takes the new configuration, unless it is bad."""
        with self._link.connection() as connection:
            return connection.start(_load(cluster, classes, settings), shared)

    def serve(
        self,
        *,
        cluster: File = None,
        classes: File = None,
        settings: Mapping[str, object] | None = None,
        shared: bool = False,
    ) -> None:
        """Be the server, until it is stopped."""
        from slotwise.queue.server.turns import serve

        serve(self._link.home, _load(cluster, classes, settings), shared)

    def reload(self) -> Server | None:
        """Read the same files again. None if no server runs."""
        with self._link.connection() as connection:
            return connection.ask(Load(), Server) if connection.is_running() else None

    def stop(self) -> Server | None:
        """Running tasks go on. None if no server ran."""
        with self._link.connection() as connection:
            return connection.stop()

    def repair(self) -> Path | None:
        """Stop the server, and restore a damaged store. Says where that is kept, or None if it is whole."""
        from slotwise.queue.server.store import repair

        self.stop()
        return repair(self._link.home)


def _load(cluster: File, classes: File, settings: Mapping[str, object] | None) -> Load:
    cluster, classes = (None if path is None else str(Path(path).absolute()) for path in (cluster, classes))
    spelt = {key: str(v).lower() if isinstance(v, bool) else str(v) for key, v in (settings or {}).items()}
    return Load(cluster, classes, spelt)
