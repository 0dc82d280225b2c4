"""MOVED: for inputs"""
from slotwise.slurm.cluster import PARTITION_KEYS

KEYS = PARTITION_KEYS
