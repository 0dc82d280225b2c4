"""A job as Slurm describes one, for `sbatch`, `srun`, and `slotwise submit` of a script with #SBATCH lines.

options      what sbatch takes, ignores and refuses, and the values of one call
script       a batch script, and the options in its #SBATCH lines
resources    cpus, memory, GPUs and the rest, from the many ways to ask for them
job          the request that the options come to
environment  what --export passes on
variables    the SLURM_* variables, which the server sets when a task starts
"""
