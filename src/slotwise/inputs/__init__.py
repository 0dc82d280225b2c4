"""From what a user names to the history and the cluster of a replay. `pipeline.prepare` lists the steps."""
