"""Stands in for Swift's coaster service: tells two ports, and notes each worker that dials the second.

Usage: coaster_service.py SERVICE_PORT_FILE WORKER_PORT_FILE
"""

import socket
import sys
from pathlib import Path

files = sys.argv[1:]
listeners = [socket.create_server(("127.0.0.1", 0)) for _ in files]
for name, listener in zip(files, listeners, strict=True):
    Path(name).write_text(str(listener.getsockname()[1]))
while True:
    worker = listeners[1].accept()[0]
    with Path("workers").open("a") as log:
        log.write(worker.makefile().readline())
