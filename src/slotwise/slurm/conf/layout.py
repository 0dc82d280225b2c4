"""MOVED to slotwise.slurm.conf.cluster_lines"""
from slotwise.slurm.conf.cluster_lines import NodeCount as Count  # noqa  # isort: skip  # fmt: skip  # MOVED
