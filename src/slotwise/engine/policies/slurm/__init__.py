"""Slurm's priorities and its two schedulers, on the engine's timeline and fit test."""
