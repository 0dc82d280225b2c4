"""Backfill, with FCFS, EASY and conservative as its settings, and fair-share classes on top."""
