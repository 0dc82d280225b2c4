"""Swift's site catalog, with a pool for each coaster service."""

import re
from collections.abc import Iterable
from typing import Final, NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from slotwise.common.files import open_output

PROFILE: Final = {
    "globus.workerManager": "passive",
    "karajan.initialScore": "10000",
    "karajan.jobThrottle": "2.99",
    "globus.workerLoggingLevel": "DEBUG",
}
_NOT_IN_XML: Final = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Pool(NamedTuple):
    handle: str
    port: int
    profile: dict[str, str]
    gridftp: str
    work_directory: str


def write_sites(pools: Iterable[Pool], path: str) -> None:
    config = Element("config")
    config.extend([_element(pool) for pool in pools])
    indent(config)
    text = _NOT_IN_XML.sub("\ufffd", tostring(config, encoding="unicode"))
    with open_output(path) as file:
        file.write(f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'.encode())


def _element(pool: Pool) -> Element:
    element = Element("pool", handle=pool.handle)
    url = f"http://localhost:{pool.port}"
    SubElement(element, "execution", provider="coaster-persistent", url=url, jobmanager="local:local")
    for name, value in (PROFILE | pool.profile).items():
        namespace, _, key = name.partition(".")
        if value:
            SubElement(element, "profile", namespace=namespace, key=key).text = value
    if pool.gridftp:
        SubElement(element, "gridftp", url=pool.gridftp)
    else:
        SubElement(element, "filesystem", provider="local", url="none")
    SubElement(element, "workdirectory").text = pool.work_directory
    return element
