"""Slurm's accounting as a history.

`reader` recognises the form of an export. `rows` and `json_export` cut it into cells of text, under the
names in `fields`. `values` parses the cells, and `jobs` decides what the rows mean.
"""
