"""The files of the Maui scheduler: its traces of version 230, and maui.cfg.

A workload trace passes from `records` through `fields` to `workload`, and `writer` writes one. `resources`
reads a trace of nodes. maui.cfg passes from `parameters` to `policy` and `config`.
"""
