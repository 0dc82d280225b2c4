"""Sites from GLUE files."""

import base64

import pytest

from slotwise.errors import InputError
from slotwise.pilots import discovery
from slotwise.pilots.discovery import KEPT_FOR, admits
from tests.pilots.demand.configs import GRID, settings_of

NORTH, EAST, WEST = "ce.north.example", "arc.east.example_grid", "arc.west.example_long"


@pytest.fixture
def discover(tmp_path):
    def discover(lines='allow = ["*"]', ldif=None, vo="atlas"):
        (tmp_path / "grid.ldif").write_text(GRID.read_text() if ldif is None else ldif)
        settings = settings_of(tmp_path, f'[pilots.discovery]\nsource = "grid.ldif"\nvo = "{vo}"\n{lines}')
        discover.notices = []
        return discovery.with_discovered(settings, tmp_path / "state", discover.notices.append).sites

    return discover


def room(sites):
    return {name: site.max_pilots for name, site in sites.items()}


def test_each_queue_becomes_a_site_with_its_route_and_limits(discover):
    sites = discover()
    assert {name: (site.grid_resource, site.partition) for name, site in sites.items()} == {
        NORTH: ("condor ce.north.example ce.north.example:9619", ""),
        EAST: ("arc https://arc.east.example:443/arex", "grid"),
        WEST: ("arc https://arc.west.example:443/arex", "long"),
    }
    north, east, west = (sites[name] for name in (NORTH, EAST, WEST))
    assert (north.cpus, north.memory, north.walltime, north.size) == (8, 16000, None, 320)
    assert (east.cpus, east.walltime, east.max_queued, east.max_pilots) == (4, 7200, 2, 4)
    assert (west.walltime, west.max_pilots, west.size) == (5400, 3, 500)
    assert not north.shared_files


def test_what_is_left_out_is_named(discover):
    discover('allow = ["*", "nowhere"]')
    assert discover.notices == [
        "nowhere is on the allow list, but no such site serves the VO atlas",
        "arc.west.example/old is left out: it is draining, not in production",
        "gate.south.example/default is left out: HTCondor cannot submit to Globus (gt2) endpoints",
        "cream.south.example/short is left out: HTCondor cannot submit to CREAM endpoints",
    ]


def test_a_site_can_lower_the_template_but_not_raise_it(discover):
    template = '[pilots.discovery.site]\ncpus = 16\nmemory = "16000M"\nwalltime = "100m"\nsetup = "true"'
    sites = discover(f'allow = ["*"]\n{template}')
    shapes = [(site.cpus, site.memory, site.walltime, site.setup) for site in (sites[NORTH], sites[EAST])]
    assert shapes == [(16, 16000, 6000, "true"), (4, 4000, 6000, "true")]


def test_a_site_in_the_file_goes_first(discover):
    assert discover(f'allow = ["*"]\n[sites."{NORTH}"]\nkind = "slurm"')[NORTH].kind == "slurm"


@pytest.mark.parametrize("lines", ["", "allow = []", 'allow_file = "empty"'])
def test_an_empty_allow_list_allows_none(lines, discover, tmp_path):
    (tmp_path / "empty").write_text("# none yet\n")
    assert discover(lines) == {}
    assert "the allow list is empty" in discover.notices[0]


@pytest.mark.parametrize(
    "content",
    [
        b"NORTH\nWEST",
        b"\xef\xbb\xbf# good ones\r\nnorth \r\n\r\nNORTH\r\nWEST__arc.west.example  # slow\r\n",
        b'"ce.north.example", *.west.example/long',
    ],
)
def test_an_allow_file_as_people_type_it(content, discover, tmp_path):
    (tmp_path / "green").write_bytes(content)
    assert set(discover('allow_file = "green"')) == {NORTH, WEST}


def test_only_the_vos_sites_are_taken(discover):
    assert set(discover(vo="CMS")) == {EAST}


@pytest.mark.parametrize(
    ("rules", "expected"),
    [
        (["ALL"], True),
        (["atlas"], True),
        (["VOMS:/atlas/Role=NULL/Capability=NULL"], True),
        (["fqan:/atlas/Role=production"], False),
        (["vo:atlas2"], False),
        (["ALL", "DENY:vo:atlas"], False),
        (["VO:atlas", "DENY:/atlas/Role=pilot"], True),
        ([], False),
    ],
)
def test_access_rules(rules, expected):
    assert admits(rules, "atlas") is expected


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("HealthState: ok", "HealthState: critical"),
        ("QualityLevel: production", "QualityLevel: testing"),
        ("EndpointServingState: production\nGLUE2EndpointQ", "EndpointServingState: closed\nGLUE2EndpointQ"),
        ("ce.north.example:9619", "-oProxyCommand=x"),
        ("ce.north.example:9619", "ce.north.example:9619 other"),
        ("ce.north.example:9619", "ce.north.example:99999"),
    ],
)
def test_an_unfit_endpoint_costs_no_other(old, new, discover):
    assert set(discover(ldif=GRID.read_text().replace(old, new))) == {EAST, WEST}


def test_published_text_reaches_neither_a_submit_file_nor_the_terminal(discover):
    queue = base64.b64encode(b'x"\nexecutable = /bin/id\x1b[2J').decode()
    sites = discover(ldif=GRID.read_text().replace("GlueCEName: long", f"GlueCEName:: {queue}"))
    assert set(sites) == {NORTH, EAST}
    assert any("malformed" in notice for notice in discover.notices)
    assert all(notice.isprintable() for notice in discover.notices)


def test_a_source_that_fails_is_an_error_only_the_first_time(discover):
    with pytest.raises(InputError, match="no computing element"):
        discover(ldif="")
    before = discover()
    assert discover(ldif="") == before
    assert "discovered before" in discover.notices[0]
    assert room(discover('allow = ["NORTH"]', ldif="")) == {NORTH: 4, EAST: 0, WEST: 0}
    assert not any(room(discover(ldif="", vo="cms")).values())


def test_a_site_that_is_gone_stays_closed_until_its_pilots_must_have_ended(discover, monkeypatch):
    for now, allowed, expected in [
        (0, '"NORTH", "WEST"', {NORTH: 4, WEST: 3}),
        (5 * KEPT_FOR, '"NORTH"', {NORTH: 4, WEST: 0}),
        (5.9 * KEPT_FOR, '"NORTH"', {NORTH: 4, WEST: 0}),
        (6.1 * KEPT_FOR, '"NORTH"', {NORTH: 4}),
    ]:
        monkeypatch.setattr(discovery.time, "time", lambda now=now: now)
        assert room(discover(f"allow = [{allowed}]")) == expected
