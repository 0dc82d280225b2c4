"""Advice from a snapshot: backfill windows, when a new job would start, and why one waits."""
