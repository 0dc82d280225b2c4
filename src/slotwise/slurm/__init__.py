"""Everything that reads or drives a real Slurm.

    syntax      sizes, times, TRES, GRES and Key=Value records, for all the readers
    vocabulary  every key and word that Slurm is known to have
    settings    a setting with its origin, and records of settings
    listings    the output of `scontrol show config`, `node` and `partition` as settings
    cluster     a node or a partition from its settings
    policy      priorities and scheduler parameters from the settings
    conf/       slurm.conf, sacctmgr's exports and --set, for a replay
    live/       a snapshot or an export from a running cluster
    sacct/      accounting records as a history
    export      the folder of `slotwise export`, and `anonymizing`, which makes it shareable
    pilots      Slurm as a pilot site
    typed       times and signals on a command line
    stand_ins   Slotwise's own sbatch and the rest, which no reader may take for a cluster

Where to add:

    a key of slurm.conf     `vocabulary`, so that it is known. To model it, a table in `cluster` (for a node
                            or partition) or in `policy`. Otherwise its reason, in `conf.ignored`.
    a limit                 `conf.accounting.LIMITS`
    a column of sacct       `sacct.fields.SOURCES`, and its parser in `sacct.values`
    what a snapshot lacks   `live.hidden`
"""

# These are of `stand_ins`, which is too slow for sbatch to import.
COMMANDS = ("sbatch", "srun", "squeue", "sacct", "scancel", "sinfo", "scontrol", "sacctmgr", "sshare")
"""Snakemake fails without the last two if it is given an account."""
BASH_ENV, SLURM_CONF = ".slotwise-bash-env", ".slotwise-slurm.conf"
"""Files beside the stand-ins, which a job's variables of those names lead to."""
COMMANDS_FOLDER = "SLOTWISE_SLURM_COMMANDS"
"""The variable in which a job has their folder."""
