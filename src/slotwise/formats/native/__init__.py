"""The loops over bytes that readers need. Compiled, so nothing here imports Polars."""
