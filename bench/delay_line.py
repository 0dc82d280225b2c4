"""A ProxyCommand for ssh that holds every byte back: `delay_line.py HOST PORT SECONDS`, each way."""

import os
import queue
import socket
import sys
import threading
import time


def delay(read, write, seconds):
    held = queue.SimpleQueue()

    def take():
        while True:
            data = read(1 << 20)
            held.put((time.monotonic() + seconds, data))
            if not data:
                return

    threading.Thread(target=take, daemon=True).start()
    while (parcel := held.get())[1]:
        time.sleep(max(parcel[0] - time.monotonic(), 0))
        write(parcel[1])
    os._exit(0)


if __name__ == "__main__":
    server, seconds = socket.create_connection((sys.argv[1], int(sys.argv[2]))), float(sys.argv[3])
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=delay, args=(lambda most: os.read(0, most), server.sendall, seconds)).start()
    delay(server.recv, lambda data: (sys.stdout.buffer.write(data), sys.stdout.buffer.flush()), seconds)
