"""Runs a rule against sites that the engine replays from their histories."""
