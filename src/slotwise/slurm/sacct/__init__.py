"""Slurm's accounting as a history.

Each form (`parsable`, `fixed_width`, `json_export`, `jobcomp`, `frames`) gives rows of text under sacct's
own field names. `values` types them, and `jobs` decides what they mean.
"""
