"""Searches for a better policy on the earlier half of a history."""
