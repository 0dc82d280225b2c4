"""Pilots: batch jobs that bring their node to the queue, and the factory that keeps enough of them.

At each step the `factory` asks a `demand` source what waits, and one of the `rules` what to do about it. For
each site a `controller` turns the answer into calls to the site's batch system, and a `tracker` follows
the pilots through their `states`, which the `ledger` stores. None of these has a clock or a thread:
`runtime` gives them real ones, and `simulation` simulated ones.

At the site a pilot runs the `agent`, which dials the `hub` and through it takes the queue's tasks.
"""
