"""MOVED to slotwise.formats.settings.pilots"""
from slotwise.formats.settings.pilots import ONLY_ONE as ONLY_ONE  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.settings.pilots import sbatch_options as sbatch_options  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.settings.pilots import one_cluster as one_cluster  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.settings.pilots import submit_options as submit_options  # noqa  # isort: skip  # fmt: skip  # MOVED
