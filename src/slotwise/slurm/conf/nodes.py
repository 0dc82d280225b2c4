"""MOVED: for inputs"""
from slotwise.slurm.cluster import NODE_KEYS

KEYS = NODE_KEYS
