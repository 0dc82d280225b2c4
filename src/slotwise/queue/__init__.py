"""The queue: a server that keeps jobs and decides, runners that own the processes, and a client."""
