"""Required hosts, and how their names are matched to the cluster's."""

import re

from slotwise.formats.maui.facts import Facts, notice
from slotwise.formats.maui.tokens import parse_name
from slotwise.model.cluster import Cluster


class Hosts:
    def __init__(self, cluster: Cluster | None, domain: str) -> None:
        self._known = {node.name for node in cluster.nodes} if cluster and not cluster.is_pool else set()
        self._domain = domain.removeprefix(".")

    def find(self, name: str) -> str | None:
        """The cluster's name for a host. Where no nodes are known, every name is taken as it is."""
        if name in self._known or not self._known:
            return name
        other = name.partition(".")[0] if "." in name else f"{name}.{self._domain}"
        return other if self._domain and other in self._known else None

    def parse(self, text: str) -> Facts:
        """`a:a:b`. A list of nothing but unknown hosts stays, so that the replay refuses the job."""
        names = [name for name in re.split("[:,]", parse_name(text)) if name]
        found = [known for name in names if (known := self.find(name))]
        if found and len(found) < len(names):
            return {"hosts": ",".join(found)} | notice("Required hosts that the cluster lacks were left out")
        return {"hosts": ",".join(found or names)} if names else {}
