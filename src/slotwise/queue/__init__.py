"""The queue, which runs real jobs: a `client`, a `server` that keeps jobs and decides, and `runner`s.

Clients speak to the server in `requests`, and the server to runners and pilots in `messages`. `allocator` is
the server's way to the engine.
"""
