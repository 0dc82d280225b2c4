"""The server: the process that keeps the jobs, decides, and tells the runners. Start with `daemon.py`.

A job goes from `handler` through `admission` into `jobs`. `dispatch` gives its tasks to runners as the
allocator grants them room, and `links` carries the orders. `database` and `store` keep all of it on disk.
"""
