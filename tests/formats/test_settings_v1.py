"""A slotwise.toml of the first release keeps its meaning. meaning.json is what that release made of it."""

import dataclasses
import json
from pathlib import Path

import msgspec
import pytest

from slotwise.common.system import Host
from slotwise.errors import InputError
from slotwise.inputs.cluster_file import read_cluster_file

FOLDER = Path(__file__).with_name("settings_v1")


def plain(value):
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, msgspec.Struct):
        return plain(msgspec.structs.asdict(value))
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(plain, value))
    if isinstance(value, list | tuple):
        return plain(value._asdict()) if hasattr(value, "_asdict") else list(map(plain, value))
    return value if isinstance(value, int | float | None) else str(value).replace(str(FOLDER), ".")


def meaning():
    file = read_cluster_file(FOLDER / "slotwise.toml", find_host=lambda: Host("here", 4, 1000))
    return plain(
        {"cluster": file.cluster(None), "queue": file.queue, "maui": file.maui, "pilots": file.pilots}
    )


def differences(old, new, path=""):
    """Fields that were added since do not count."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [each for key in old for each in differences(old[key], new.get(key, "gone"), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return differences(dict(enumerate(old)), dict(enumerate(new)), path)
    return [] if old == new else [f"{path}: {old} became {new}"]


def test_every_section_means_what_it_meant():
    """Where a site does not say whether it shares files, that is now found out. The changelog tells of it."""
    found = differences(json.loads((FOLDER / "meaning.json").read_text()), meaning())
    assert found == [".pilots.sites.campus.shared_files: True became None"]


@pytest.mark.parametrize("text", ["", "\n\n", "# nodes to come\r\n", "\ufeff"], ids=ascii)
def test_a_file_with_nothing_in_it_is_refused(tmp_path, text):
    (tmp_path / "site").write_text(text)
    with pytest.raises(InputError, match="site: it is empty"):
        read_cluster_file(tmp_path / "site", {"policy": "fcfs"})
