"""The files that Slotwise reads and writes, but for those of Slurm and HTCondor.

Histories are SWF, tables (CSV and Parquet) and Maui's traces; every reader returns a `history.History`.
Clusters are slotwise.toml (`settings`), maui.cfg and DUCC's classes. `inputs` tells which format a file has.
"""
