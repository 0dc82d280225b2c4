"""Slurm's priorities, limits and two schedulers, on the engine's timeline and fit test."""
