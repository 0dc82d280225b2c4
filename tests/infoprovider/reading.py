"""Reads GLUE as its consumers do."""

import io

from ldif import LDIFParser


def parse(ldif):
    """By DN, each attribute's values."""
    entries = list(LDIFParser(io.BytesIO(ldif.encode())).parse())
    assert len(dict(entries)) == len(entries), "two entries have one DN"
    return dict(entries)


def one(entries, start):
    """The single values of the only entry whose DN starts so."""
    [found] = [attributes for dn, attributes in entries.items() if dn.startswith(start)]
    return {name: values[0] if len(values) == 1 else values for name, values in found.items()}


def element(entries, queue, prefix=""):
    return one(entries, f"{prefix}GlueCEUniqueID=ce.example.org:8443/cream-condor-{queue},")


def view(entries, queue):
    return element(entries, queue, "GlueVOViewLocalID=atlas,")


def share(entries, queue, vo="atlas_"):
    return one(entries, f"GLUE2ShareID={queue}_{vo}ce.example.org")


def jobs(attributes):
    """Running, waiting and total, or None for each that is not published."""
    prefix = "GLUE2ComputingShare" if "GLUE2ComputingShareServingState" in attributes else "GlueCEState"
    found = (attributes.get(f"{prefix}{kind}Jobs") for kind in ("Running", "Waiting", "Total"))
    return tuple(value and int(value) for value in found)


def dangling_keys(entries):
    ids = {dn.partition(",")[0].partition("=")[2] for dn in entries}
    keys = [
        key for each in entries.values() for name in each if name.endswith("ForeignKey") for key in each[name]
    ]
    assert keys
    return set(keys) - ids
