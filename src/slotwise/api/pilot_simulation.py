"""MOVED to slotwise.pilots.simulation"""
from slotwise.pilots.simulation import PilotSimulation as PilotSimulation  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.api.pilots import simulate_pilots as simulate_pilots  # noqa  # isort: skip  # fmt: skip  # MOVED
