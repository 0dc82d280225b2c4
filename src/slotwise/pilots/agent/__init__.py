"""A pilot's process: the queue's runner, linked to the server through the hub.

`pilot` is the main process. Dask needs threads and the runner's core bears none, so Dask lives in a child,
the `carrier`, which `line` starts anew for each session.
"""

from slotwise.pilots.agent.command import agent_command

__all__ = ["agent_command"]
