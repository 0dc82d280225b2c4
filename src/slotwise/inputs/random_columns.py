"""Seeded random columns."""

import random

import polars as pl


class RandomColumns:
    """Random columns from arithmetic alone, since Polars' own may change between its versions."""

    def __init__(self, seed: int) -> None:
        self._salts = random.Random(seed)

    def uniform(self, keys: pl.Series) -> pl.Series:
        """A number in (0, 1] for each key, equal for equal keys."""
        bits = keys + pl.Series([self._salts.getrandbits(64)], dtype=pl.UInt64)
        for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            bits = (bits ^ (bits // (1 << 31))) * pl.Series([multiplier], dtype=pl.UInt64)
        return (bits // (1 << 11) + 1) / (1 << 53)

    def choose(self, keys: pl.Series, weights: list[float]) -> pl.Series:
        """An index into `weights` for each key."""
        edges = pl.Series(weights, dtype=pl.Float64).cum_sum()
        throws: pl.Series = self.uniform(keys) * edges[-1]
        return edges.search_sorted(throws, side="left")
