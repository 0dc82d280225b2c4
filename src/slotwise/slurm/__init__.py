"""All that reads or drives a real Slurm."""
