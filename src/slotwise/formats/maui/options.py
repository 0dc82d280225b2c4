"""The `[maui]` table of slotwise.toml: how Maui's traces are read."""

from typing import Annotated, Literal

import msgspec

Ignorable = Literal["hostlist", "class", "qos", "mode", "flags", "features", "frame", "all"]


class MauiOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    ignore: tuple[Ignorable, ...] = ()
    """Parts of the records to leave out, as SIMFLAGS does. `mode` is Maui's word for `flags`."""
    default_domain: str = ""
    """Added to or removed from a required host's name when the cluster does not know it."""
    speed_feature: str = ""
    """With `s`, the feature `s500` says that a job's run time was measured at speed 500."""
    reference_speed: Annotated[float, msgspec.Meta(ge=0)] = 0.0
    """The speed that such run times are scaled to. 0 is that of the cluster's slowest node."""
    default_flags: tuple[str, ...] = ()
    """Job flags that every job gains."""
    ignored_flags: tuple[str, ...] = ("BENCHMARK",)
    """Job flags that every job loses."""
    node_match: Literal["any", "exactproc", "exactnode"] = "any"
    """What tasks per node ask for besides: nodes with exactly that many cpus, or an exact node count."""
    repair: bool = True
    """Mend submit and queue times that contradict the start, instead of skipping the record."""

    def ignores(self, part: Ignorable) -> bool:
        return any(word in ("all", part) or {word, part} == {"mode", "flags"} for word in self.ignore)
