"""Live Slurm and HTCondor: takes a snapshot of one, and runs pilots on it."""
