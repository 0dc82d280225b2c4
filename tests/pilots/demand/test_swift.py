"""Swift's services and catalog. These services only tell ports, and listen on none."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pytest

from slotwise.common.batch_system import Size
from slotwise.common.ssh import Refused
from slotwise.errors import InputError, UnreachableError
from slotwise.pilots.discovery import with_discovered
from slotwise.pilots.runtime import demand_source
from slotwise.queue.requests import DemandQuery
from tests.pilots.demand.configs import GRID, running, settings_of
from tests.testbed.sandbox import wait_for

SERVICES = """
sleep 600 & echo $! > pid
case {site} in
  slow) sleep 0.5; echo 1001 > {service_port_file}; echo 1002 > {worker_port_file};;
  printing) echo "Started coaster service: http://h:2001"; echo "Worker connection URL: http://h:2002";;
  zero) echo 0 > service.sports; echo 0 > service.wports;;
  dead) echo no java; exit 3;;
  mute) ;;
  *) printf 3001 > {service_port_file}; printf 3002 > {worker_port_file};;
esac
wait
"""


def swift(folder, sites, more="", timeout=60):
    (folder / "demand").write_text("20\n")
    (folder / "worker.pl").write_text("print")
    text = "".join(f'[sites.{name}]\nkind = "slurm"\ncpus = 4\n' for name in sites)
    text += '[pilots]\ndemand = "file"\ncontact = "home"\n[pilots.file]\npath = "demand"\n'
    text += f"[pilots.swift]\nservice = '''{SERVICES}'''\ntimeout = {timeout}\n{more}"
    notices = []
    settings = with_discovered(settings_of(folder, text), folder, print)
    guest = demand_source(settings, folder, notices.append)
    guest.notices, guest.script = (
        notices,
        lambda name: guest.payload(name, settings.sites[name], Size(4, 600)).script,
    )
    return closing(guest)


def test_a_file_with_no_service_opens_but_starts_none(tmp_path):
    text = '[sites.a]\nkind = "slurm"\n[pilots]\ndemand = "file"\nfile.path = "n"\nswift.timeout = 5\n'
    guest = demand_source(settings_of(tmp_path, text), tmp_path, print)
    with closing(guest), pytest.raises(InputError, match="needs `service`"):
        guest.start()
    assert not (tmp_path / "services").exists()


def pools(folder):
    return {pool.get("handle"): pool for pool in ElementTree.parse(folder / "sites.xml").getroot()}


def child(folder, site):
    return int((folder / f"services/site-{site}/pid").read_text())


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def test_each_site_gets_its_own_service_and_a_failure_costs_no_other(tmp_path):
    sites = ["slow", "zero", "dead", "printing"]
    with swift(tmp_path, sites) as guest:
        guest.start()
        urls = {name: pool.find("execution").get("url") for name, pool in pools(tmp_path).items()}
        assert urls == {"slow": "http://localhost:1001", "printing": "http://localhost:2001"}
        assert "CONTACT=http://home:1002" in guest.script("slow")
        assert "CONTACT=http://home:2002" in guest.script("printing")
        for site, problem in [("zero", "gave '0' as its service port"), ("dead", "status 3: no java")]:
            with pytest.raises(Refused, match=problem):
                guest.script(site)
        assert len(guest.notices) == 2
        assert [need.tasks for need in guest.survey(DemandQuery(), [running(1, site="slow")]).needs] == [4]
    wait_for(lambda: not any(is_alive(child(tmp_path, site)) for site in sites), "the services' end")


def test_old_port_files_do_not_pass_for_a_silent_services(tmp_path):
    (tmp_path / "services/site-mute").mkdir(parents=True)
    for name in ("service-0.sport", "service-0.wport"):
        (tmp_path / "services/site-mute" / name).write_text("5")
    with swift(tmp_path, ["mute"], timeout=1) as guest, pytest.raises(UnreachableError, match="ports in 1 s"):
        guest.start()


def test_a_service_that_dies_later_closes_its_site(tmp_path):
    with swift(tmp_path, ["a", "b"]) as guest:
        guest.start()
        subprocess.run(["kill", str(child(tmp_path, "a"))], check=True)
        wait_for(lambda: guest.survey(DemandQuery(), []) and guest.notices, "the notice")
        assert guest.notices[0].startswith("a gets no pilots: its service ended")
        assert guest.script("b")


def test_services_end_with_a_factory_that_is_killed(tmp_path):
    code = f"""if True:
        import os, pathlib, time
        from slotwise.pilots.demand.swift import CoasterService
        service = CoasterService({SERVICES!r}, "a", pathlib.Path({str(tmp_path / "services/site-a")!r}))
        while not service.ports():
            time.sleep(0.05)
        os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -9
    wait_for(lambda: not is_alive(child(tmp_path, "a")), "the service's end")


def test_the_catalog_is_xml_with_the_profile_and_what_glue_tells(tmp_path):
    more = 'profile = { "karajan.jobThrottle" = "<1>", "globus.workerLoggingLevel" = "" }\n'
    more += f'[pilots.discovery]\nsource = "{GRID}"\nvo = "atlas"\nallow = ["WEST"]'
    with swift(tmp_path, ["a"], more) as guest:
        guest.start()
    west, own = pools(tmp_path).values()
    assert {(each.get("namespace"), each.get("key")): each.text for each in own.iter("profile")} == {
        ("globus", "workerManager"): "passive",
        ("karajan", "initialScore"): "10000",
        ("karajan", "jobThrottle"): "<1>",
        ("globus", "jobsPerNode"): "4",
    }
    assert west.find("gridftp").get("url") == "gsiftp://arc.west.example"
    assert west.findtext("workdirectory") == "/data/a&b/swift_scratch"
