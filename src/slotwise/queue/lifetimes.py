"""Which nodes a task may go to, where some have an end."""

from slotwise.model.cluster import Cluster
from slotwise.model.job import ANY_NODE, NodeFilter
from slotwise.model.resources import FOREVER


class Lifetimes:
    def __init__(self, cluster: Cluster, ends: dict[str, int], now: int) -> None:
        self.now = now
        self.good_until: int = FOREVER
        """Afterwards, a node has too little time left for a filter that names it."""
        self._ends = ends
        self._lasting = frozenset(node.name for node in cluster.nodes if node.name not in ends)
        self._filters: dict[tuple[int, frozenset[str]], NodeFilter | None] = {}

    def nodes_for(self, seconds: int, avoided: frozenset[str]) -> NodeFilter | None:
        """Those with so much time left. None if there are none."""
        if not self._ends:
            return ANY_NODE
        if (seconds, avoided) not in self._filters:
            ends = {name: end for name, end in self._ends.items() if end - seconds >= self.now}
            self.good_until = min([self.good_until, *(end - seconds for end in ends.values())])
            hosts = self._lasting.union(ends) - avoided
            self._filters[seconds, avoided] = NodeFilter(hosts=hosts) if hosts else None
        return self._filters[seconds, avoided]
