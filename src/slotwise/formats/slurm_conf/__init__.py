"""Reads slurm.conf, with gres.conf and the exports of sacctmgr, as a cluster and its policy."""
