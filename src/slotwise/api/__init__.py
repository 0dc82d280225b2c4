"""The Python API.

## Arguments

An argument means what the flag of the same name does. Tables are Polars frames, and each result's `to_dict()`
is what `--json` prints. `slotwise.COMPILED` says whether the engine is compiled. A script needs no `__main__`
guard.

- `history` is a path, a `History`, or `"slurm"`, `"htcondor"` or `"queue"`. It may also be a frame of Polars,
  pandas, Arrow or DuckDB, with a table of jobs or with sacct's fields.
- `cluster` is a path, or a `slotwise.model.cluster.Cluster`. With that, `policy` and the settings of
  `policy`, `priority` and `limits` replace its whole policy. Other settings and `classes` are refused.
- `settings` is what `--set` takes, as a mapping such as `{"policy.reservation_depth": 4}`. The flags
  `--associations`, `--qos` and `--rules` are settings too.
- `columns` is what `--column` takes, as a mapping such as `{"cpus": "np"}`.
- `since` and `until` may also be a `datetime`.
- `progress` is called now and then with how much is done, and how much there is.
"""
