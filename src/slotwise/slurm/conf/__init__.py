"""Reads slurm.conf, with the exports of sacctmgr, as a cluster and its policy."""
