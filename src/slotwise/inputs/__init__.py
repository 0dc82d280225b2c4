"""From what a user names to the history and cluster of a replay."""
