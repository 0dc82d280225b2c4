"""The loops over jobs that a replay needs. Compiled, so nothing here imports Polars."""
