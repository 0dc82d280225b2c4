"""Tables of why jobs can never run."""

import polars as pl

from slotwise.common.refusals import word
from slotwise.formats.history import Skipped
from slotwise.model.refusal import Refusal


def worded(refusals: list[Refusal]) -> pl.DataFrame:
    return pl.DataFrame(list(map(word, refusals)), {"reason": pl.String, "detail": pl.String}, orient="row")


def tally(never_run: pl.DataFrame) -> dict[str, Skipped]:
    example = pl.format("job {}: {}", "job_id", "detail")
    reasons = never_run.sort("line", maintain_order=True).group_by("reason", maintain_order=True)
    rows = reasons.agg(pl.len(), pl.col("line").first(), example.first()).iter_rows()
    return {reason: Skipped(count, line, example) for reason, count, line, example in rows}
