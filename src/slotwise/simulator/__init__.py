"""The simulator, which replays a history through the engine on a simulated clock, and measures schedules.

`replay`, `compare`, `plan` and `tune` do what their commands do, and `snapshot` stops a replay to look at it.

One replay is `schedule`: `job_columns` and `layout` turn records into requests, `warm_start` places the jobs
that already ran, and the compiled `loop` drives the engine. `statistics` and `trust` measure the result.

Many replays share a `process_pool`. A comparison is an `experiment`, which `significance` tests, and a plan
adds the sides that its `purchase_search` asks for. Tuning is a `search` through one of the `search_spaces`.
"""
