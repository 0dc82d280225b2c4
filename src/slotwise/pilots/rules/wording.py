"""The phrases from which a rule's reasons are made."""

from collections import Counter

from slotwise.common.batch_system import Size
from slotwise.pilots.facts import Order


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(seconds: float) -> str:
    """As a cluster file would state it: 45s, 4h, 1h30m."""
    hours, rest = divmod(round(seconds), 3600)
    parts = zip((hours, *divmod(rest, 60)), "hms", strict=True)
    return "".join(f"{number}{unit}" for number, unit in parts if number) or "0s"


def pilots_of(count: int, size: Size) -> str:
    gpus = f" and {counted(size.gpus, 'gpu')}" if size.gpus else ""
    return f"{counted(count, 'pilot')} of {counted(size.cpus, 'cpu')}{gpus} for {span(size.seconds)}"


def submitting(orders: list[Order]) -> list[str]:
    return [
        f"submitting {pilots_of(order.count, order.size)}{' into a hole' if order.for_hole else ''}"
        for order in orders
    ]


def removing(verb: str, causes: list[str]) -> list[str]:
    return [f"{verb} {counted(count, 'pilot')} {cause}" for cause, count in Counter(causes).items()]


def sentence(state: str, deeds: list[str]) -> str:
    return f"{state}: {', '.join(deeds)}."
