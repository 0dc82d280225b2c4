"""Decisions: what runs where, and when. No I/O, clock or randomness."""
