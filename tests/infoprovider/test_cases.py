"""The provider on the ads and files of each recorded run of the original script."""

import json

import pytest

from tests.infoprovider.reading import element, jobs, one, parse, share, view
from tests.shared import reference
from tests.testbed.recorded_pool import job, serve, slot

CASES = reference("htcondor/glue/cases")
AT = "@cm.example.org"
FAILURES = {
    "attr-collector-down": (3, "the collector 127.0.0.1:9799 did not answer"),
    "schedd-collector-down": (3, "the collector 127.0.0.1:9799 did not answer"),
    "bad-outputformat": (2, "condor.conf:3: outputformat is 'glue3'"),
    "missing-static-file": (2, "absent.ldif: cannot read it"),
}
SUCCESSES = sorted({path.name for path in CASES.iterdir()} - set(FAILURES))

COUNTS = ("GlueCEStateWaitingJobs", "GlueCEStateRunningJobs", "GlueCEStateTotalJobs")
SHARE_COUNT = "GLUE2ComputingShareWaitingJobs"
# By case, the entries in which the original has wrong counts or states. The tests below give the right ones.
WRONG = {
    "attr-stock-condor-q": [""],
    "attr-one-schedd-dead": ["condor-long,", "=long_atlas"],
    "schedd-one-schedd-dead": ["condor-long@", "=long@"],
    "attr-name-collision": ["condor-long_mem,"],
    "attr-value-with-space": ["condor-short,"],
    "attr-job-value-executed": ["condor-short,"],
    "schedd-value-executed": [""],
}


def ads_of(case):
    if case.startswith("big-"):
        return big_pool()
    path = CASES / case / "ads.json"
    return json.loads(path.read_text()) if path.exists() and "collector-down" not in case else {}


def big_pool():
    """The recorded pool's ads were not kept, so this one is made to its totals."""
    ads = ads_of("schedd-both")
    original = parse((CASES / "big-schedd/stdout.ldif").read_text())
    totals = element(original, f"short{AT}")
    slots, free = int(totals["GlueCEPolicyAssignedJobSlots"]), int(totals["GlueCEStateFreeJobSlots"])
    cpus, free_cpus = int(totals["GlueCEInfoTotalCPUs"]), int(totals["GlueCEStateFreeCPUs"])
    ads["startd"] = [slot(f"slot1@n{n}", state="Unclaimed" if n < free else "Claimed") for n in range(slots)]
    ads["startd"][0]["Cpus"] += free_cpus - free
    ads["startd"][-1]["Cpus"] += cpus - slots - (free_cpus - free)
    for schedd, queue in ads["jobs"].items():
        extra = jobs(element(original, schedd))[1] - sum(each["JobStatus"] == 1 for each in queue)
        queue += [job(100 + n, BatchQueue=schedd.partition("@")[0]) for n in range(extra)]
    return ads


@pytest.fixture
def outcome(provide, monkeypatch):
    def run(case, ads=None):
        monkeypatch.chdir(CASES / case)
        serve(monkeypatch, ads or ads_of(case))
        return provide("condor.conf")

    return run


@pytest.fixture
def published(outcome):
    def run(case, ads=None):
        done = outcome(case, ads)
        assert done.code == 0, done.err
        return parse(done.out)

    return run


def corrected(case, dn, name, value):
    """What should stand for one of the original's lines. None is a line that other tests judge."""
    if (
        name.startswith("GLUE2ComputingShare")
        and "=long_mem" in dn
        and name != "GLUE2ComputingShareMaxRunningJobs"
    ):
        return None  # it took the share for that of `long`
    is_state = name in (*COUNTS, SHARE_COUNT, "GlueCEStateStatus", "GLUE2ComputingShareServingState")
    if is_state and any(part in dn for part in WRONG.get(case, ())):
        return None
    if name.startswith("GLUE2ComputingShareDefault"):
        return []
    return [str(int(value) * 60)] if name.startswith("GLUE2") and name.endswith("Time") else [value]


@pytest.mark.parametrize("case", SUCCESSES)
def test_every_line_that_the_original_gets_right(case, published):
    ours = published(case)
    assert ours
    original = (CASES / case / "stdout.ldif").read_text().replace("aEXPANDED", "a$(echo EXPANDED)")
    for dn, attributes in parse(original).items():
        [whole] = [each for each in ours if each == dn or (case == "dn-folded" and each.startswith(dn))]
        for name, [value] in attributes.items():
            if (expected := corrected(case, dn, name, value)) is not None:
                assert ours[whole].get(name, []) == expected, (dn, name)


@pytest.mark.parametrize("case", FAILURES)
def test_a_failure_prints_nothing_and_names_its_cause(case, outcome):
    done = outcome(case)
    code, cause = FAILURES[case]
    assert (done.code, done.out) == (code, "")
    assert cause in done.err


@pytest.mark.parametrize(
    ("case", "at"),
    [("attr-both", ""), ("attr-stock-condor-q", ""), ("schedd-both", AT), ("schedd-short-names", "")],
)
def test_every_users_jobs_are_counted_in_elements_shares_and_views(case, at, published):
    entries = published(case)
    for queue, counts in {"short": (2, 3, 5), "long": (1, 5, 6), "long_mem": (0, 7, 7)}.items():
        assert jobs(element(entries, queue + at)) == jobs(share(entries, queue + at)) == counts
        assert jobs(view(entries, queue + at)) == ((0, 0, 0) if queue == "long" else counts)  # cms has `long`


@pytest.mark.parametrize("case", ["attr-both", "schedd-both"])
def test_no_placeholder_is_left(case, published):
    entries = published(case)
    for path in (CASES / case).glob("static-*.ldif"):
        for dn, static in parse(path.read_text()).items():
            merged = {value for values in (static | entries[dn]).values() for value in values}
            assert not merged & {"444444", "999999999", "2146660842", "not defined"}, dn


def test_a_name_with_an_underscore_keeps_its_own_limits_and_state(published):
    long_mem = share(published("schedd-glue2"), f"long_mem{AT}")
    assert long_mem["GLUE2ComputingShareServingState"] == "draining"
    assert long_mem["GLUE2ComputingShareMaxWallTime"] == str(4320 * 60)
    long_mem = share(published("attr-glue2"), "long_mem")
    assert long_mem["GLUE2ComputingShareServingState"] == "production"
    assert "GLUE2ComputingShareMaxWallTime" not in long_mem


def test_limits_take_one_underscore_or_two(published):
    entries = published("attr-glue1")
    assert element(entries, "short")["GlueCEPolicyMaxCPUTime"] == "60"
    assert element(entries, "long")["GlueCEPolicyMaxCPUTime"] == "2880"


@pytest.mark.parametrize(("case", "at"), [("attr-one-schedd-dead", ""), ("schedd-one-schedd-dead", AT)])
def test_a_dead_schedd_is_closed_and_has_no_counts(case, at, outcome):
    done = outcome(case)
    entries = parse(done.out)
    assert element(entries, f"long{at}")["GlueCEStateStatus"] == "Closed"
    assert share(entries, f"long{at}")["GLUE2ComputingShareServingState"] == "closed"
    assert jobs(element(entries, f"long{at}")) == jobs(view(entries, f"long{at}")) == (None, None, None)
    assert share(entries, f"short{at}")["GLUE2ComputingShareServingState"] == "production"
    assert f"the schedd long{AT} did not answer" in done.err


@pytest.mark.parametrize(
    "case",
    ["attr-name-collision", "attr-value-with-space", "attr-job-value-executed", "attr-job-without-attribute"],
)
def test_jobs_of_no_published_queue_count_in_none(case, outcome):
    done = outcome(case)
    entries = parse(done.out)
    assert (jobs(element(entries, "short")), jobs(element(entries, "long_mem"))) == ((2, 3, 5), (0, 7, 7))
    assert done.err == ""


def test_a_command_in_a_schedds_ad_is_no_state(outcome):
    ads = ads_of("schedd-value-executed")
    ads["jobs"][f"odd{AT}"] = [job(1)]
    done = outcome("schedd-value-executed", ads)
    odd = element(parse(done.out), f"odd{AT}")
    assert (odd["GlueCEStateStatus"], jobs(odd)) == ("Closed", (0, 1, 1))
    assert "GlueStatus is '$(echo EXPANDED)'" in done.err


def test_a_name_may_start_with_a_digit(published):
    ads = ads_of("schedd-name-starts-with-digit")
    ads["jobs"][f"8nh{AT}"] = [job(1)]
    assert jobs(element(published("schedd-name-starts-with-digit", ads), f"8nh{AT}")) == (0, 1, 1)


def test_dns_of_any_spelling_get_their_figures(published):
    assert jobs(element(published("dn-folded"), "short")) == (2, 3, 5)
    assert jobs(element(published("dn-shell-expansion"), "a$(echo EXPANDED)")) == (0, 0, 0)
    assert one(published("dn-upper-case-id"), "GLUE2ManagerID=") == {"GLUE2ManagerProductVersion": "23.9.6"}
    other = one(published("other-ce-flavour"), "GlueCEUniqueID=ce.example.org:8443/jobmanager-condor-long,")
    assert jobs(other) == (1, 5, 6)


def test_an_empty_queue_that_is_not_listed_has_no_jobs(published):
    assert jobs(element(published("attr-unlisted-queue"), "empty")) == (0, 0, 0)
