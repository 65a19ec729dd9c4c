"""The nodes that are known, and the points that store them.

`node_record` is history. It is written when a node changes, so each record holds until the next.
`node_seen` is detail. It is small, and is written for all nodes at once, twice a minute.
`node_retirement` is history, and is written by `trainmon retire`.
All are tagged with `cluster` and `host`, and the first two are stamped with the cluster's time.
"""

from collections.abc import Iterable
from typing import cast

import msgspec
from msgspec.structs import replace

from trainmon_agent.times import SECOND
from trainmon_agent.wire.lineprotocol import Point, Value
from trainmon_processor.model.assignments import HostKey
from trainmon_processor.model.listing import Listing
from trainmon_processor.model.tagged import decode_tagged

RECORD, SEEN, RETIREMENT = "node_record", "node_seen", "node_retirement"
LAST_HEARD = "last_heard_ns"
SEEN_EVERY = 30 * SECOND
REWRITE_EVERY = 6 * 3600 * SECOND  # so that a record that never changes outlives the retention
SILENT_AFTER = 60 * SECOND
_FIRST_INTERVAL = 330 * SECOND  # a little over the longest interval that an agent may have

# A critical finding of one of these kinds makes its node faulty.
FAULT_KINDS = frozenset({"device_fault", "link_fault", "driver_fault"})
# Any other open finding of one of these makes it degraded.
HARDWARE_KINDS = FAULT_KINDS | {
    *("throttled", "overheated", "packet_loss", "leftover_process", "unassigned_process"),
    *("ecc_errors", "row_remaps", "repeated_xids", "link_errors", "slow_pcie", "disk_full"),
}


class Card(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One GPU or NPU of a node."""

    vendor: str
    index: str
    uuid: str = ""
    model: str = ""


class Node(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="format", tag="node/1"
):
    """All that is known about one node at one time."""

    cluster: str = ""
    host: str
    as_of: int = 0  # the time of its cluster's newest sample when this was last true
    known_since: int = 0
    last_heard: int = 0  # the time of its newest sample, or 0 if it has never reported
    interval: int = 0  # between its samples, or 0 if that is not known
    is_silent: bool = False  # it is overdue, or has never reported
    cards: tuple[Card, ...] = ()  # a card that is lost, or whose driver fails, stays here
    listing: Listing | None = None
    retired: int = 0  # when it was retired, if it is
    retired_because: str = ""
    keeper: str = ""  # tells the group of workers that judges it from others that share the store

    @property
    def key(self) -> HostKey:
        return HostKey(self.cluster, self.host)

    def silence_allowed(self, silent_after: int = SILENT_AFTER) -> int:
        if self.last_heard and not self.interval:
            return max(silent_after, _FIRST_INTERVAL)
        return max(silent_after, 3 * self.interval)

    @property
    def gpus(self) -> int:
        """How many cards it has reported, or else how many its scheduler lists."""
        return len(self.cards) or (self.listing and self.listing.gpus) or 0

    @property
    def model(self) -> str:
        listed = self.listing.model if self.listing else ""
        return next((card.model for card in self.cards if card.model), listed)

    def record(self) -> Point:
        """The field `record` has everything. The others repeat some of it for Grafana."""
        listing = self.listing or Listing()
        fields: dict[str, Value] = {
            "record": msgspec.json.encode(self).decode(),
            **{name: getattr(listing, name) for name in ("state", "reason", "switch", "rack")},
            "closed": int(listing.is_closed),
            "silent": int(self.is_silent),
            "retired": int(bool(self.retired)),
            "gpus": self.gpus,
            "model": self.model,
        }
        return Point(RECORD, self.key.tags(), fields, self.as_of)

    def seen(self) -> Point:
        fields = {LAST_HEARD: self.last_heard, "silent": int(self.is_silent)}
        return Point(SEEN, self.key.tags(), fields, self.as_of)

    @classmethod
    def from_record(cls, point: Point) -> "Node | None":
        """None if it is another program's point. Raises LaterFormat."""
        text = str(point.fields.get("record")).encode()
        try:
            return cast(Node, decode_tagged("a stored node", text, cls))
        except ValueError:
            return None


class Retirement(msgspec.Struct, frozen=True):
    """An operator's word that a node is gone. It holds until the node reports again."""

    key: HostKey
    time: int
    reason: str

    def point(self) -> Point:
        return Point(RETIREMENT, self.key.tags(), {"reason": self.reason}, self.time)

    @classmethod
    def from_point(cls, point: Point) -> "Retirement":
        return cls(HostKey.from_tags(point.tags), point.time, str(point.fields.get("reason", "")))


def newest_state(
    records: Iterable[Point], seen: Iterable[Point], retirements: Iterable[Point]
) -> dict[HostKey, Node]:
    """Every node, retired ones too, from the newest point of each in the three measurements."""
    nodes = {node.key: node for node in map(Node.from_record, records) if node}
    for point in seen:
        node = nodes.get(key := HostKey.from_tags(point.tags))
        if node and point.time >= node.as_of:
            heard = int(point.fields.get(LAST_HEARD, node.last_heard))
            nodes[key] = replace(node, as_of=point.time, last_heard=heard)
    for own in map(Retirement.from_point, retirements):
        node = nodes.get(own.key)
        if node and not node.retired and own.time >= node.last_heard:
            nodes[own.key] = replace(node, retired=own.time, retired_because=own.reason)

    # Workers judge their nodes themselves. Any other that is much older than the rest was written
    # by a process that has stopped, such as `trainmon run` on that node.
    newest: dict[str, int] = {}
    for node in nodes.values():
        newest[node.cluster] = max(node.as_of, newest.get(node.cluster, 0))
    for key, node in nodes.items():
        age = newest[key.cluster] - node.as_of
        if age > SEEN_EVERY + node.silence_allowed() and not node.keeper:
            nodes[key] = replace(node, is_silent=True)
    return nodes
