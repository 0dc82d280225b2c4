"""The runner: the process that owns the tasks, so that they outlive the server. Start with `tasks.py`.

The server itself uses only `launch` and `processes`. The package may be upgraded under a runner, so nothing
here is imported late.
"""
