"""Replays a history on a simulated clock, and measures schedules."""
