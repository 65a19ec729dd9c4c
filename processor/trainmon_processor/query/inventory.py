"""Which nodes existed at some time, and their cards.

Stored node records say so. An older release wrote none, so the nodes that only its rollups
name are worked out from those.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from trainmon_agent.times import LAST_INSTANT
from trainmon_agent.wire.lineprotocol import Point
from trainmon_processor.model.assignments import HostKey, Span
from trainmon_processor.model.catalogue import LAST_READING
from trainmon_processor.model.nodes import RECORD, RETIREMENT, SILENT_AFTER, Card, Node, Retirement
from trainmon_processor.query.known_nodes import read_nodes
from trainmon_processor.rollup.cadence import LONGEST_INTERVAL
from trainmon_processor.stores.base import StoreReader, narrowed_to
from trainmon_processor.stores.selection import Query

Tags = Mapping[str, Sequence[str]]


class Troubles(NamedTuple):
    """The nodes whose rollups show trouble, whether or not a finding says so."""

    blind: set[HostKey]  # no detector has judged them, and their cards have all stopped reporting
    unhealthy: set[HostKey]  # their last window has a failed card, port or driver


def of_host(key: HostKey) -> Tags:
    return {"cluster": [key.cluster], "host": [key.host]}


def narrowed(tags: Tags, hosts: Collection[HostKey]) -> Tags:
    return {**tags, **narrowed_to("host", (key.host for key in hosts))}


def last_readings(store: StoreReader, tags: Tags, end: int = LAST_INSTANT) -> dict[HostKey, int]:
    """The newest reading in each node's windows before `end`."""
    windows = _last_windows(store, Query("node", tags, end=end, fields=[LAST_READING]))
    return {key: int(point.fields[LAST_READING]) for key, point in windows.items()}


def _last_windows(store: StoreReader, query: Query) -> dict[HostKey, Point]:
    points = store.latest(query)
    return {
        HostKey.from_tags(point.tags): point
        for point in points
        if LAST_READING in point.fields and "host" in point.tags
    }


def newest_cards(
    store: StoreReader, tags: Tags, hosts: Collection[HostKey], end: int = LAST_INSTANT
) -> dict[HostKey, dict[Card, int]]:
    """The card that last reported at each index of these hosts, and the window in which it did."""
    query = Query("gpu", narrowed(tags, hosts), end=end, fields=[LAST_READING])
    at_index: dict[HostKey, dict[str, tuple[Card, int]]] = defaultdict(dict)
    for point in sorted(store.latest(query) if hosts else (), key=lambda point: point.time):
        card = Card(*(point.tags.get(tag, "") for tag in ("vendor", "index", "uuid", "model")))
        own = at_index[HostKey.from_tags(point.tags)]
        if not card.uuid and not card.model and card.index in own:  # a lost card has no names
            card = own[card.index][0]
        own[card.index] = card, point.time
    return {key: dict(at_index[key].values()) for key in hosts if key in at_index}


def current_nodes(store: StoreReader, tags: Tags) -> tuple[dict[HostKey, Node], Troubles]:
    """Every node that is known, retired ones too, and the trouble that their rollups show."""
    nodes = read_nodes(store, tags)
    windows = _last_windows(store, Query("node", tags, fields=[LAST_READING, "healthy"]))
    heard = {key: int(point.fields[LAST_READING]) for key, point in windows.items()}
    unhealthy = {key for key, point in windows.items() if point.fields.get("healthy") == 0}
    lately = time.time_ns() - SILENT_AFTER
    for key, node in nodes.items():
        # A node's first rollups are stored a few seconds before its record says that it was heard.
        if not node.last_heard and not node.retired and heard.get(key, 0) > lately:
            nodes[key] = replace(node, is_silent=False, last_heard=heard[key])
    unrecorded = heard.keys() - nodes.keys()
    if not unrecorded:
        return nodes, Troubles(set(), unhealthy)
    newest: dict[str, int] = defaultdict(int)
    plausible = time.time_ns() + SILENT_AFTER  # A clock that is ahead must not silence the others.
    for key, last in heard.items():
        newest[key.cluster] = max(newest[key.cluster], last if last <= plausible else 0)
    cards = newest_cards(store, tags, unrecorded)
    retirements = map(Retirement.from_point, store.latest(Query(RETIREMENT, tags)))
    retired = {own.key: own for own in retirements if own.time >= heard.get(own.key, 0)}
    blind = set()
    for key in unrecorded:
        last, own_cards = heard[key], cards.get(key, {})
        node = Node(
            cluster=key.cluster,
            host=key.host,
            as_of=newest[key.cluster],
            last_heard=last,
            cards=tuple(own_cards),
        )
        silence, cards_silence = node.as_of - last, last - max(own_cards.values(), default=last)
        if any(SILENT_AFTER < own < 3 * LONGEST_INTERVAL for own in (silence, cards_silence)):
            node = replace(node, interval=reading_interval(store, key, last))
        if key in retired:
            node = replace(node, retired=retired[key].time, retired_because=retired[key].reason)
        nodes[key] = replace(node, is_silent=silence > node.silence_allowed())
        if cards_silence > node.silence_allowed():
            blind.add(key)
    return nodes, Troubles(blind, unhealthy)


def reading_interval(store: StoreReader, key: HostKey, last: int) -> int:
    """The median time between a node's last readings, or 0 if it has only one."""
    query = Query("node", of_host(key), max(0, last - 2 * LONGEST_INTERVAL))
    readings = sorted(store.values(query, LAST_READING))
    spacings = sorted(later - earlier for earlier, later in pairwise(readings))
    return round(spacings[len(spacings) // 2]) if spacings else 0


def records_during(store: StoreReader, tags: Tags, span: Span) -> dict[HostKey, list[Node]]:
    """Each node's records that apply in the span, in order. Each holds until the next."""
    points: list[Point] = store.latest(Query(RECORD, tags, end=span[0]))
    points += sorted(store.points(Query(RECORD, tags, *span)), key=lambda point: point.time)
    records = defaultdict(list)
    for node in filter(None, map(Node.from_record, points)):
        records[node.key].append(node)
    return dict(records)
