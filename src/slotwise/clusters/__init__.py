"""Live Slurm and HTCondor: takes a snapshot of one."""
