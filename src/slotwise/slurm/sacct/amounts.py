"""Slurm's spellings of counts, sizes and durations. Each expression is null where it cannot read the text."""

from typing import Final

import polars as pl

from slotwise.common.quantities import DAY, HOUR, MINUTE
from slotwise.formats.table.cells import DECIMALS_OR_THOUSANDS
from slotwise.formats.table.dates import AmbiguousError
from slotwise.model.resources import LARGEST_AMOUNT

GROUPED: Final = r"^[1-9]\d{0,2}([.,'\u2019\s]\d{3})+([.,]0{1,2})?$"
"""A whole number with marks between the thousands."""

_POWERS: Final = {unit: 1024.0**power for power, unit in enumerate("KMGTP", 1)}
_MEGABYTE: Final = _POWERS["M"]
_SIZE: Final = r"^(\d+(?:\.\d*|,\d\d?)?) ?(?:([KMGTP])(?:I?B)?)?[CN?]?$"
_NUMBERED: Final = {"cpu": 1, "mem": 2, "node": 4}
"""slurmdbd's own table has these numbers in place of the names."""
_PER_CPU: Final = 1 << 31
"""A flag that some old versions left in the number: 2147486648Mn is 3000Mc."""


def plain_numbers(cells: pl.Series) -> pl.Series:
    """Whole numbers that were saved like `2.700`, `2,700.00` or `1e+05`, in digits alone.

    The cells are those of one column, which together show whether `2.000` has decimals.
    """
    if not cells.str.contains(r"^\d[\d.,'\u2019\s]*[.,'\u2019\seE]\+?\d+$").any():
        return cells
    is_grouped, is_round = cells.str.contains(GROUPED), cells.str.contains(r"^[1-9]\d{0,2}[.,]000$")
    if cells.str.contains(r"^(0|\d{4,})[.,]\d{3}$").any():
        is_grouped &= cells.str.contains(r"\D.*\D")
    elif is_round.any() and not (cells.str.contains(r"^\d+$") | (is_grouped & ~is_round)).any():
        raise AmbiguousError(cells.filter(is_round)[0], DECIMALS_OR_THOUSANDS)
    joined = cells.str.replace_all(r"\D(\d{3})", "${1}").zip_with(is_grouped, cells)
    numbers = joined.str.replace(",", ".").cast(pl.Float64, strict=False)
    whole = numbers.cast(pl.Int64, strict=False)
    return whole.cast(pl.String).zip_with((whole == numbers).fill_null(False), joined)


def count(text: pl.Expr) -> pl.Expr:
    """`12`, or `1.50K` for 1,536."""
    parts = text.str.to_uppercase().str.extract_groups(r"^(\d+(?:\.\d*)?)([KM])?$").struct
    number = parts[0].cast(pl.Float64, strict=False)
    return pl.when(parts[1].is_not_null() | (number % 1 == 0)).then(
        _whole((number * _unit(parts[1], 1)).round())
    )


def megabytes(text: pl.Expr) -> pl.Expr:
    """sacct changes units only where halves suffice. Other decimals were rounded by `--units`.

    Those are read as the least that they can stand for, lest a job outgrow the node that it filled.
    """
    joined = text.str.to_uppercase().str.replace(
        r"^([1-9]\d{0,2})[.,\s](\d{3}(?:[.,]\d\d)? ?[KM])", "${1}${2}"
    )
    parts = joined.str.extract_groups(_SIZE).struct
    number = parts[0].str.replace(",", ".").cast(pl.Float64, strict=False)
    least = pl.when(number % 0.5 == 0).then(number).otherwise(number - 0.005)
    return _whole((least * _unit(parts[1], _MEGABYTE) / _MEGABYTE).ceil())


def requested_memory(text: pl.Expr) -> dict[str, pl.Expr]:
    """ReqMem is the job's total since Slurm 21.08. Before, it ended in `c`, per cpu, or `n`, per node.

    sacct gives each size a unit. One without has been through another program, and is kept apart.
    """
    is_bare = text.str.contains(r"^\d+(\.\d*)?$")
    bare = pl.when(is_bare).then(text.cast(pl.Float64, strict=False))
    size, per = (
        pl.when(is_bare).then(0).otherwise(megabytes(text)),
        text.str.to_lowercase().str.extract("([cn])$"),
    )
    is_flagged = size.is_between(_PER_CPU, 2 * _PER_CPU) & per.is_not_null()
    return {
        "reqmem": pl.when(is_flagged).then(size - _PER_CPU).otherwise(size),
        "bare_memory": pl.when(bare > 0).then(bare),
        "per_cpu": is_flagged | (per == "c"),
        "per_node": per == "n",
    }


def seconds(text: pl.Expr) -> pl.Expr:
    """`[days-][hours:]minutes:seconds[.fraction]`"""
    parts = text.str.extract_groups(r"^(?:(\d+)-)?(?:(\d+):)?(\d+):(\d\d(?:\.\d+)?)$").struct
    days, hours, minutes, rest = (parts[place].cast(pl.Float64, strict=False) for place in range(4))
    return days.fill_null(0) * DAY + hours.fill_null(0) * HOUR + minutes * MINUTE + rest


def trackable(text: pl.Expr) -> dict[str, pl.Expr]:
    """From `cpu=4,gres/gpu:a100=2,gres/gpu=2,mem=8G,node=1`, where both entries are the same two GPUs."""
    text = text.str.to_lowercase().str.replace_all(" ", "", literal=True)

    def amount(name: str) -> pl.Expr:
        return text.str.extract(f"(?:^|,)(?:{name}|{_NUMBERED.get(name, name)})=([^,]*)")

    typed = _sum_of_last_numbers(text.str.extract_all(r"gres/gpu:[^=,]+=\d+"))
    return {
        "tres_cpus": count(amount("cpu")),
        "tres_nodes": count(amount("node")),
        "tres_memory": megabytes(amount("mem")),
        "tres_gpus": pl.coalesce(count(amount("gres/gpu")), typed),
    }


def generic_gpus(text: pl.Expr) -> pl.Expr:
    """From AllocGRES or ReqGRES, which Slurm had until 20.11: `gpu`, `gpu:2` or `gpu:k80:2,mic:1`."""
    counted = text.str.replace_all(r"\b(gpu(?::[A-Za-z][\w.-]*)?)(,|$)", "${1}:1${2}")
    return _sum_of_last_numbers(counted.str.extract_all(r"\bgpu(?::[^:,(]+)?:\d+"))


def _sum_of_last_numbers(entries: pl.Expr) -> pl.Expr:
    return entries.list.eval(count(pl.element().str.extract(r"(\d+)$"))).list.sum()


def _unit(letter: pl.Expr, usual: float) -> pl.Expr:
    return letter.replace_strict(_POWERS, default=usual, return_dtype=pl.Float64)


def _whole(number: pl.Expr) -> pl.Expr:
    return pl.when(number <= LARGEST_AMOUNT).then(number).cast(pl.Int64, strict=False)
