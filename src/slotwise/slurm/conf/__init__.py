"""slurm.conf, with the exports of sacctmgr and the overrides of --set, as a cluster and its policy.

`text.parse_conf` reads the files once. `config.SlurmConf` makes a cluster of them for each set of overrides.
"""
