"""Where one hub's limit lies: a real server and hub, with more and more simulated pilots.

They join over TLS and speak the real protocol, but their tasks are timers. Each has 8 cpus, and tasks take
about 10 s. The limit is reached where the pilots' cpus are no longer kept busy.
"""

import asyncio
import random
import resource
import sys
import time
from pathlib import Path

from distributed.comm import connect
from msgspec import msgpack

from bench.measure import report, usage
from slotwise.pilots.transport import tls_context
from slotwise.queue.messages import Ended, Join, Orders, Reports, Start
from slotwise.queue.runner.tasks import RunnerProtocol
from slotwise.queue.sockets import LENGTH, frame
from tests.pilots.linked import LinkedQueue

COUNTS, CPUS, TASK_SECONDS, BEAT, PERIOD = (100, 1000, 3000, 6000), 8, 10.0, 20.0, 20.0


class Pilot:
    answered = ended = 0
    """How many pilots the server has answered, and how many tasks have ended."""

    def __init__(self, number):
        self._tag, self._protocol = f"simulated-{number}", RunnerProtocol(f"runner-{number}")
        self._dice = random.Random(number)

    async def join(self, address, context):
        self._comm = await connect(address, 600, ssl_context=context)
        await self._comm.read()
        await self._comm.write(
            frame(Join(self._protocol.hello(), self._tag, self._tag, {"cpus": CPUS}, {}, 86_400, 600))
        )

    async def work(self):
        async with asyncio.TaskGroup() as group:
            group.create_task(self._beat())
            data = await self._comm.read()
            Pilot.answered += 1
            while True:
                while len(data) >= LENGTH.size and len(data) >= (
                    end := LENGTH.size + LENGTH.unpack_from(data)[0]
                ):
                    orders, data = msgpack.decode(data[LENGTH.size : end], type=Orders), data[end:]
                    for order in self._protocol.receive(orders):
                        if isinstance(order, Start):
                            group.create_task(self._run(order))
                data += await self._comm.read()

    async def _beat(self):
        while True:
            await asyncio.sleep(BEAT * self._dice.uniform(0.5, 1.5))
            await self._send([])

    async def _run(self, order):
        for task in order.tasks:
            start = time.time()
            await asyncio.sleep(TASK_SECONDS * self._dice.uniform(0.5, 1.5))
            Pilot.ended += 1
            await self._send([Ended(order.seat, task.id, start, time.time(), "done", 0, False)])

    async def _send(self, reports):
        message = self._protocol.record(reports)
        await self._comm.write(frame(Reports(message.first, message.reports, time.monotonic())))


async def ramp(queue):
    context, working = tls_context(queue.keys / "pilot.pem"), []
    parts = {"server": [queue.server().pid], "hub": [queue.hub.pid]}
    queue.submit("true", tasks=1_000_000)
    for count in COUNTS:
        while len(working) < count:
            pilot = Pilot(len(working))
            await pilot.join(queue.address, context)
            working.append(asyncio.create_task(pilot.work()))
        while Pilot.answered < count:
            await asyncio.sleep(0.1)
        await asyncio.sleep(1.5 * TASK_SECONDS)
        ended, before = Pilot.ended, {name: usage(pids)[0] for name, pids in parts.items()}
        await asyncio.sleep(PERIOD)
        rate, after = (Pilot.ended - ended) / PERIOD, {name: usage(pids) for name, pids in parts.items()}
        costs = (
            f"{name} {(cpu - before[name]) / PERIOD:.0%} of a cpu and {mb:.0f} MB"
            for name, (cpu, mb) in after.items()
        )
        busy = rate * TASK_SECONDS / (count * CPUS)
        report(
            f"{count} simulated pilots: their cpus are busy",
            100 * busy,
            "%",
            f"{rate:.0f} tasks/s, {', '.join(costs)}",
        )
        if busy < 0.8:
            return


if __name__ == "__main__":
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    asyncio.run(ramp(LinkedQueue(Path(sys.argv[1]))))
