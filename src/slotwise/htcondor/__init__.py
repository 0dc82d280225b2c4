"""All that reads or drives a real HTCondor.

`config` makes slots of a startd's config, `history` reads finished jobs, `live` takes a snapshot of a pool,
and `pilot_site` submits pilots. They share `classad`, the language, and `ads`, the attributes and codes.
Only `daemons` needs HTCondor's Python bindings.
"""
