"""Settings and pilots for the tests of guests and discovery."""

from pathlib import Path

from slotwise.common.batch_system import Size
from slotwise.inputs.cluster_file import read_cluster_file
from slotwise.pilots.situation import Pilot
from slotwise.pilots.states import RUNNING

GRID = Path(__file__).with_name("grid.ldif")
SERVICE = Path(__file__).with_name("coaster_service.py")


def settings_of(folder, text):
    (folder / "slotwise.toml").write_text(text)
    return read_cluster_file(folder / "slotwise.toml").pilots


def running(number, cpus=4, site="a"):
    return Pilot(f"f-{number}", site, Size(cpus, 3600), number, state=RUNNING, started=number)
