"""Users have ledgers of every version. The samples are never rewritten: a new version adds one."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import msgspec

from slotwise.formats.settings.pilots import Site, site_mark
from slotwise.pilots.ledger import StoredLedger
from slotwise.queue.config import decode_config, encode_config
from tests.pilots.fakes import HOUR, START

KEPT = Path(__file__).with_name("ledger-v1.json")


def holds(found, kept):
    """Fields may have been added."""
    if isinstance(kept, dict):
        return all(key in found and holds(found[key], value) for key, value in kept.items())
    if isinstance(kept, list):
        return len(found) == len(kept) and all(map(holds, found, kept))
    return found == kept


def test_a_ledger_of_version_1_opens_whole(tmp_path):
    shutil.copy(KEPT, tmp_path / "ledger.json")
    (tmp_path / "id").write_text("swa5066756")
    with closing(StoredLedger.open(tmp_path, START + 60)) as ledger:
        prefix = ledger.add_site(
            "campus", Site("slurm", cpus=1, walltime=HOUR, max_core_hours=100, shared_files=True)
        )
    account = ledger.data.sites[prefix]
    assert holds(json.loads(msgspec.json.encode(ledger.data)), json.loads(KEPT.read_text()))
    assert [each.state for each in account.pilots.values()] == ["running", "running", "queued"]
    assert (ledger.data.spent, account.health.avoided(START + 60)) == ({"campus": 2}, ["n1"])
    assert account.broken_invariants() == []
    assert ledger.new_tags(prefix, 1) == [f"{prefix}-6"]


def test_stored_sites_of_version_1_open_whole_and_keep_their_tags():
    kept = KEPT.with_name("config-v1.json").read_bytes()
    config = decode_config(kept)
    assert holds(json.loads(encode_config(config))["pilots"], json.loads(kept)["pilots"])
    assert [site_mark(*each) for each in config.pilots.sites.items()] == ["a5cb20", "1e3af6"]
