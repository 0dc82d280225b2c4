"""Has the bindings answer from given ads, and reach no daemon."""

import pytest

classad2 = pytest.importorskip("classad2")


def serve(monkeypatch, ads):
    """`ads` has the lists startd, schedd and collector, and `jobs` by schedd. What it lacks is silent."""
    from slotwise.htcondor.daemons import htcondor2

    class Collector:
        def __init__(self, _pool):
            pass

        def query(self, kind, _constraint, projection):
            return _projected(ads.get(kind.name.lower()), projection)

    class Schedd:
        def __init__(self, location):
            self._jobs = ads["jobs"].get(location["Name"])

        def query(self, _constraint="true", projection=(), limit=None, opts=None):
            if opts is None or self._jobs is None:
                return _projected(self._jobs and self._jobs[:limit], projection)
            named = [job | {"JobIds": f"{job['ClusterId']}.{job['ProcId']}"} for job in self._jobs]
            return _projected(named, [*projection, "JobIds", "JobCount"])

    monkeypatch.setattr(htcondor2, "Collector", Collector)
    monkeypatch.setattr(htcondor2, "Schedd", Schedd)


def _projected(ads, names):
    if ads is None:
        raise OSError("Failed to connect.")
    wanted = {name.lower() for name in names}
    return [classad2.ClassAd({key: ad[key] for key in ad if key.lower() in wanted}) for ad in ads]


def slot(name, kind="Static", state="Unclaimed", cpus=1, memory=1000, **more):
    totals = {"TotalSlotCpus": cpus, "TotalSlotMemory": memory}
    return {"Name": name, "SlotType": kind, "State": state, "Cpus": cpus, "Memory": memory} | totals | more


def job(cluster, status=1, **more):
    return {"ClusterId": cluster, "ProcId": 0, "JobStatus": status, "Owner": "alice", "QDate": 1000} | more


def pool(slots, **schedds):
    return {
        "collector": [{"Name": "Pool@cm", "CondorVersion": "$CondorVersion: 23.9.6 2024-08-08 $"}],
        "startd": slots,
        "schedd": [{"Name": f"{name}@cm", "TotalIdleJobs": 1} for name in schedds],
        "jobs": {f"{name}@cm": jobs for name, jobs in schedds.items()},
    }
