"""The process that owns the tasks, so that they outlive the server.

`core` turns orders into processes and their ends into reports. `link` numbers and keeps the reports, and
`front` carries both over a Unix socket. The server itself calls `launch`, `last_words` and `leftovers`.

The package may be upgraded under a runner, so nothing here is imported late.
"""
