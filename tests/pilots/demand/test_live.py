"""`slotwise pilots run` for each guest, over a real Slurm and a real HTCondor pool."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.pilots.demand import bdii
from tests.pilots.demand.configs import SERVICE
from tests.testbed.grid import HOST, grid
from tests.testbed.sandbox import PATIENCE, wait_for
from tests.testbed.slapd import URL

pytest.importorskip("classad2")
pytest.importorskip("distributed")

TOKENS = """
SEC_DEFAULT_AUTHENTICATION_METHODS = CLAIMTOBE IDTOKENS
SEC_TOKEN_POOL_SIGNING_KEY_FILE = /srv/pool/signing-key
TRUST_DOMAIN = example.org
"""
SLURM = '[sites.{}]\nkind = "slurm"\ncpus = 2\nmax_pilots = 1\nmax_calls_per_minute = 600\n'
POOL = """
[pilots]
demand = "htcondor"
[pilots.htcondor]
collector = "127.0.0.1:9618"
constraint = 'MY.Owner != "carol"'
token_file = "token"
idle_timeout = 8
"""
SLEEP = "executable = /bin/sleep\narguments = 1\ntransfer_executable = false\nrequirements = IS_GLIDEIN\n"


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    with grid(tmp_path_factory.mktemp("grid"), condor_settings=TOKENS) as sites:
        sites.run("condor_store_cred", "-f", "/srv/pool/signing-key", "-p", "for this pool alone")
        sites.run("condor_reconfig")
        sites.home = sites.folder / "home/alice"
        (sites.home / "token").write_text(
            sites.run("condor_token_create", "-identity", "glidein@example.org").stdout
        )
        yield sites


@contextmanager
def started(sites, *command, end="INT"):
    """One of alice's programs, and the signal that ends it, which `nsenter` would not pass on."""
    script = 'echo $$; exec "$@" >&2'
    words = [*sites.sandbox.inside("alice"), f"PATH={bdii.PATH}", "sh", "-c", script, "-", *map(str, command)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, env=sites.slotwise().variables) as process:
        pid = int(process.stdout.readline())
        try:
            yield process
        finally:
            if process.poll() is None:
                sites.run("kill", f"-{end}", pid)
            process.wait(PATIENCE)


@contextmanager
def factory(sites, config, end="INT"):
    (sites.home / "guest.toml").write_text(config)
    with started(
        sites, sys.executable, "-m", "slotwise", "pilots", "run", "--cluster", "guest.toml", end=end
    ) as process:
        yield process
    assert process.returncode == 0 or end == "KILL"
    wait_for(lambda: not sites.slurm_jobs(), "the pilots' end")


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def test_a_glidein_runs_a_job_that_nothing_else_could_and_leaves(sites):
    sites.run("condor_submit", user="bob", input=f"{SLEEP}queue")
    sites.run("condor_submit", user="carol", input=f"{SLEEP}queue")
    sites.run("condor_submit", user="bob", input=f"{SLEEP}+MaxRuntime = 99999\nqueue")
    try:
        with factory(sites, SLURM.format("a") + 'walltime = "1h"\n' + POOL):
            history = ("condor_history", "-af", "Owner", "ExitCode", "LastRemoteHost")
            ran = wait_for(lambda: sites.run(*history).stdout.split(), "the job's end")
            assert ran[:2] == ["bob", "0"]
            assert ran[2].count("@") == 2  # slot, glidein and host
            wait_for(lambda: not sites.slurm_jobs(), "the idle glidein's end")
            assert [job.split()[1:] for job in sites.condor_jobs()] == [["carol", "1"], ["bob", "1"]]
            assert not sites.run("find", "/tmp", "-maxdepth", "1", "-name", "glidein.*").stdout
    finally:
        sites.run("condor_rm", "-all", check=False)


def test_a_pools_demand_is_its_idle_jobs_but_no_pilot_and_silence_is_not_zero(sites):
    jobs = [
        "request_cpus = 3\nrequest_memory = 200\n+MaxRuntime = 50\nqueue 4",
        "queue 2",
        "hold = true\nqueue",
    ]
    for job in [*jobs, '+SlotwisePilot = "f-1"\nqueue']:
        sites.run("condor_submit", user="bob", input=SLEEP + job)
    (sites.home / "pool.toml").write_text(SLURM.format("a") + POOL)
    (sites.home / "silent.toml").write_text(SLURM.format("a") + POOL.replace("9618", "9799"))
    code = """
        from slotwise.errors import UnreachableError
        from slotwise.inputs.cluster_file import read_cluster_file
        from slotwise.pilots.runtime import demand_source
        for path in ("pool.toml", "silent.toml"):
            try:
                needs = demand_source(read_cluster_file(path).pilots, None, print).survey(None, []).needs
                print(sorted((need.tasks, *need.resources.values(), need.seconds) for need in needs))
            except UnreachableError as error:
                print(error)
    """
    demand, silence = sites.slotwise().python(code).splitlines()
    sites.run("condor_rm", "-all")
    assert demand == "[(2, 1, 128, 600), (4, 3, 256, 50)]"
    assert "127.0.0.1:9799 did not answer" in silence


def test_a_dask_scheduler_gets_a_whole_pilot_and_loses_it_when_idle(sites):
    """https://github.com/dask/dask-jobqueue/issues/498"""
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=dask -out cert -keyout key"
    )
    subprocess.run(["openssl", *request.split()], cwd=sites.home, check=True, capture_output=True)
    (sites.home / "key").chmod(0o644)
    scheduler = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--host", "tls://127.0.0.1"]
    scheduler += [
        "--scheduler-file",
        "scheduler.json",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
    ]
    scheduler += ["--tls-ca-file", "cert", "--tls-cert", "cert", "--tls-key", "key"]
    config = '[pilots]\ndemand = "dask"\nidle_timeout = 2\n[pilots.dask]\nscheduler_file = "scheduler.json"\n'
    config += 'tls_ca_file = "cert"\ntls_cert = "cert"\ntls_key = "key"\n'
    code = """
        import os
        from distributed import Client, Security
        keys = Security(tls_ca_file="cert", tls_client_cert="cert", tls_client_key="key")
        with Client(scheduler_file="scheduler.json", security=keys) as client:
            jobs = client.map(lambda _: os.environ["SLURM_JOB_ID"], range(40))
            client.wait_for_workers(2)
            print(*set(client.gather(jobs)))
            hosts = client.run(lambda dask_worker: dask_worker.http_server.address)
            assert set(hosts.values()) == {"127.0.0.1"}
            hosts = client.run(lambda dask_worker: dask_worker.listener.get_host_port()[0])
            assert set(hosts.values()) == {"127.0.0.1"}
    """
    with started(sites, *scheduler):
        wait_for(lambda: "}" in "".join(lines(sites.home / "scheduler.json")[-1:]), "the scheduler")
        with factory(sites, SLURM.format("a") + config):
            [job] = sites.slotwise().python(code).split()
            wait_for(lambda: not sites.slurm_jobs(), "the idle workers' end")
            assert "JobState=COMPLETED" in sites.run("scontrol", "show", "job", job).stdout


def test_swifts_workers_dial_their_own_sites_service_and_go_with_the_number(sites):
    (sites.home / "swiftDemand").write_text("4\n")
    (sites.home / "worker.pl").write_text("""
        use IO::Socket::INET;
        my $service = IO::Socket::INET->new($ARGV[0] =~ s|http://||r) or die;
        print $service "$ARGV[1]\\n";
        sleep;
    """)
    config = f"""
        [pilots]
        demand = "file"
        contact = "127.0.0.1"
        idle_timeout = 1
        [pilots.file]
        path = "swiftDemand"
        [pilots.swift]
        service = "{sys.executable} {SERVICE} {{service_port_file}} {{worker_port_file}}"
    """

    def workers():
        return {path.parent.name: lines(path) for path in sites.home.rglob("services/*/workers")}

    with factory(sites, SLURM.format("a") + SLURM.format("b") + config):
        wait_for(lambda: workers() == {"site-a": ["a"], "site-b": ["b"]}, "a worker at each service")
        assert (sites.home / "sites.xml").read_text().count("coaster-persistent") == 2
        (sites.home / "swiftDemand").write_text("0")
        wait_for(lambda: not sites.slurm_jobs(), "the workers' end")
    assert not sites.run("pgrep", "-f", SERVICE.name, check=False).stdout


def test_a_pilot_runs_at_a_site_found_in_a_bdii_and_is_stopped_without_it(sites):
    published = (
        "--from",
        "htcondor",
        "--site",
        "EXAMPLE",
        "--endpoint",
        f"condor://{HOST}:9618",
        "--vo",
        "atlas",
    )
    directory = bdii.start_bdii(sites.sandbox)
    directory.add("o=glue", sites.slotwise()("glue", *published).stdout)
    (sites.home / "number").write_text("1\n")
    config = f"""
        [pilots]
        demand = "file"
        idle_timeout = 1
        payload = "echo {{site}} {{cpus}} >> /srv/home/alice/ran; exec sleep 600"
        [pilots.file]
        path = "number"
        [pilots.discovery]
        source = "{URL}"
        vo = "atlas"
        allow = ["EXAMPLE"]
        [pilots.discovery.site]
        max_calls_per_minute = 600
    """
    with factory(sites, config, end="KILL"):
        assert wait_for(lambda: lines(sites.home / "ran"), "the pilot's start") == [f"{HOST}-9618 1"]
    sites.run("kill", sites.run("pgrep", "-x", "slapd").stdout.strip())
    (sites.home / "number").write_text("0\n")
    with factory(sites, config):
        wait_for(lambda: not sites.condor_jobs(), "the adopted pilot's end")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("slurm", f"{HOST}_batch slurm None batch"),
        ("htcondor", f"{HOST} htcondor None condor {HOST} {HOST}:9618"),
    ],
)
def test_slotwises_own_glue_is_discovered_without_an_endpoint_or_a_vo(source, expected, sites):
    (sites.home / "own.ldif").write_text(sites.slotwise()("glue", "--from", source, "--host", HOST).stdout)
    code = """
        import pathlib, sys
        from slotwise.formats.settings.pilots import DiscoveryTable, PilotSettings, PilotsTable
        from slotwise.pilots.discovery import with_discovered
        settings = PilotSettings(PilotsTable(discovery=DiscoveryTable("own.ldif", "any", ("*",))), {})
        for name, site in with_discovered(settings, pathlib.Path(sys.argv[1]), print).sites.items():
            print(name, site.kind, site.ssh, site.partition + site.grid_resource)
    """
    assert sites.slotwise().python(code, source).splitlines() == [expected]


def test_the_queues_job_runs_at_a_discovered_site(sites):
    slotwise = sites.slotwise(home="/srv/home/alice/grown")
    (sites.home / "own.ldif").write_text(slotwise("glue", "--from", "slurm", "--host", HOST).stdout)
    (sites.home / "queue.toml").write_text(f"""
        [local]
        cpus = 0
        [pilots]
        contact = "127.0.0.1"
        [pilots.discovery]
        source = "own.ldif"
        vo = "any"
        allow = ["{HOST}"]
        site.python = "{sys.executable}"
    """)
    slotwise("server", "start", "--cluster", "queue.toml")
    try:
        slotwise.submit("true")
        wait_for(lambda: slotwise.states() == ["done"], "the job's end")
    finally:
        slotwise("pilots", "stop")
        slotwise("server", "stop")
