"""Discovery from a real LDAP server that holds a site's static files."""

import json
import subprocess
import sys

import pytest

from slotwise.formats.ldif_entries import format_entries, read_entries
from tests.shared import reference
from tests.testbed.sandbox import PATIENCE
from tests.testbed.slapd import URL, slapd

GLUE = reference("htcondor/glue")
CODE = """
import json, pathlib, sys, msgspec
from slotwise.errors import UnreachableError
from slotwise.formats.settings.pilots import DiscoveryTable, PilotSettings, PilotsTable
from slotwise.pilots import discovery
source, folder, seconds, discovery.LONGEST = *sys.argv[1:3], *map(int, sys.argv[3:])
table, notices = DiscoveryTable(source, "atlas", ("*",), timeout=seconds), []
try:
    settings = PilotSettings(PilotsTable(discovery=table), {})
    found = discovery.with_discovered(settings, pathlib.Path(folder), notices.append)
    print(json.dumps([msgspec.to_builtins(found.sites), notices]))
except UnreachableError as error:
    print(json.dumps([None, [str(error)]]))
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    with slapd(tmp_path_factory.mktemp("slapd")) as directory:
        files = [GLUE / "slapd/base.ldif", GLUE / "cases/attr-glue2/static-ce.ldif"]
        entries = [each for path in files for each in read_entries(path) if each.dn.endswith("o=grid")]
        directory.add("o=grid", format_entries(entries))
        yield directory


def discover(directory, folder, source=URL, seconds=PATIENCE, most=1 << 26):
    command = [*directory._sandbox.beside(), sys.executable, "-c", CODE, source, folder, seconds, most]
    return json.loads(subprocess.check_output(list(map(str, command))))


def test_retired_endpoints_are_named_while_the_other_tree_is_missing(directory, tmp_path):
    sites, notices = discover(directory, tmp_path)
    assert sites == {}
    assert "ce.example.org/short is left out: HTCondor cannot submit to CREAM endpoints" in notices


def test_an_answer_past_the_limit_is_refused(directory, tmp_path):
    sites, [problem] = discover(directory, tmp_path, most=100)
    assert sites is None
    assert "its answer is larger than" in problem


def test_a_bdii_that_hangs_or_is_absent_is_an_error(directory, tmp_path):
    assert "contact LDAP server" in discover(directory, tmp_path, "ldap://127.0.0.1:2171")[1][0]
    run = directory._sandbox.run
    pid = run("pgrep", "-x", "slapd").stdout.strip()
    run("kill", "-STOP", pid)
    try:
        assert "no answer in 1 s" in discover(directory, tmp_path, seconds=1)[1][0]
    finally:
        run("kill", "-CONT", pid)
