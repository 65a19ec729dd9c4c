"""The state of every node, with its reasons, and how old each cluster's newest sample is."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

import msgspec

from trainmon_agent.times import SECOND, format_instant
from trainmon_agent.wire.vendors import device_word
from trainmon_processor.findings.detectors.node_silent import ClusterSilent, NodeSilent
from trainmon_processor.model.assignments import HostKey
from trainmon_processor.model.finding import Finding, shown
from trainmon_processor.model.listing import Listing
from trainmon_processor.model.nodes import FAULT_KINDS, HARDWARE_KINDS, SILENT_AFTER, Node
from trainmon_processor.model.units import duration
from trainmon_processor.query.findings import read_findings
from trainmon_processor.query.inventory import Tags, Troubles, current_nodes
from trainmon_processor.query.runs import Run
from trainmon_processor.stores.base import StoreReader

State = Literal["silent", "faulty", "degraded", "healthy"]
STATES: tuple[State, ...] = get_args(State)  # the worst first
RETIRED = "retired"  # Such a node is listed only on request.

_STORED_WITHIN = 120 * SECOND  # how long a sample may take to reach a reader of the store
_UNLISTED = Listing()
_UNRAISED = (
    "Its last sample has a failed card, port or driver. No finding is open: "
    "the fault is new, the node is in maintenance, or findings are off."
)


class NodeStatus(msgspec.Struct, kw_only=True, gc=False):
    """One node, as it was at its cluster's newest sample."""

    cluster: str | None
    host: str
    state: State | Literal["retired"]
    reasons: list[str]
    last_heard: str | None
    since: str | None  # when it entered this state, unless it is healthy
    kinds: list[str]  # of the open findings about its hardware
    gpus: int | None
    model: str | None
    scheduler_state: str | None
    scheduler_reason: str | None
    scheduler_name: str  # what `scontrol` or `kubectl` calls it
    rack: str | None
    switch: str | None
    as_of: str | None  # its cluster's newest sample
    outdated: bool  # that sample is old, so the node may have changed since


class Freshness(msgspec.Struct):
    """How old a cluster's newest sample is."""

    cluster: str | None
    newest_sample: str | None
    age_seconds: float | None
    outdated: bool


class Fleet(NamedTuple):
    """The nodes that were asked for, the worst first, and totals of all that have the tags."""

    nodes: list[NodeStatus]
    has_more: bool
    counts: dict[str, int]  # by state, without retired nodes
    clusters: list[Freshness]


def list_nodes(
    store: StoreReader,
    tags: Tags,
    states: Collection[str] = STATES,
    limit: int | None = None,
    hosts: Collection[str] = (),
) -> Fleet:
    """`tags` may name clusters. `hosts` are chosen here, as a node is judged beside its peers."""
    return judge_nodes(store, tags, *current_nodes(store, tags), states, limit, hosts)


def judge_nodes(
    store: StoreReader,
    tags: Tags,
    nodes: Mapping[HostKey, Node],
    troubles: Troubles,
    states: Collection[str],
    limit: int | None = None,
    hosts: Collection[str] = (),
) -> Fleet:
    """As `list_nodes`, for a caller that has read `current_nodes` already."""
    clusters = freshness_of(nodes.values())
    findings = read_findings(store, tags, only_open=True)
    of_host = defaultdict(list)
    for finding in findings:
        if finding.subject.kind == ClusterSilent.kind and finding.subject.cluster in clusters:
            clusters[finding.subject.cluster].outdated = True
        of_host[HostKey(finding.subject.cluster, finding.subject.host)].append(finding)
    by_key = {finding.subject.key: finding for finding in findings}
    rows = [
        _status(node, troubles, of_host.get(key, ()), by_key, clusters[key.cluster])
        for key, node in sorted(nodes.items())
        if not hosts or key.host in hosts
    ]
    counts = Counter(row.state for row in rows)
    wanted = [row for state in (*STATES, RETIRED) if state in states for row in _in(rows, state)]
    return Fleet(
        wanted[:limit],
        limit is not None and len(wanted) > limit,
        {state: counts[state] for state in STATES},
        list(clusters.values()),
    )


def _in(rows: Iterable[NodeStatus], state: str) -> list[NodeStatus]:
    return [row for row in rows if row.state == state]


def read_freshness(store: StoreReader, tags: Tags) -> list[Freshness]:
    return list(freshness_of(current_nodes(store, tags)[0].values()).values())


def freshness_of_open(store: StoreReader, runs: Iterable[Run]) -> list[Freshness]:
    """Of the clusters of the runs that have not ended, since only those can be out of date."""
    clusters = sorted({run.key.cluster for run in runs if run.is_open})
    return read_freshness(store, {"cluster": clusters}) if clusters else []


def freshness_of(nodes: Iterable[Node]) -> dict[str, Freshness]:
    now = time.time_ns()
    heard, in_service = defaultdict(list), set()
    interval: dict[str, int] = defaultdict(int)
    for node in nodes:
        heard[node.cluster].append(node.last_heard)
        if not node.retired:
            interval[node.cluster] = max(interval[node.cluster], node.interval)
            in_service.add(node.cluster)
    clusters = {}
    for cluster, own in sorted(heard.items()):
        # A node whose clock is ahead must not make a dead feed look fresh.
        newest = max((last for last in own if last <= now + SILENT_AFTER), default=max(own))
        allowed = _STORED_WITHIN + max(SILENT_AFTER, 3 * interval[cluster])
        clusters[cluster] = Freshness(
            cluster or None,
            format_instant(newest) if newest else None,
            max(0, now - newest) / SECOND if newest else None,
            cluster in in_service and now - newest > allowed,
        )
    return clusters


def _status(
    node: Node,
    troubles: Troubles,
    findings: Sequence[Finding],
    by_key: dict[str, Finding],
    freshness: Freshness,
) -> NodeStatus:
    hardware = [f for f in findings if f.subject.kind in HARDWARE_KINDS and f.severity != "info"]
    faults = [f for f in hardware if is_fault(f)]
    state: State | Literal["retired"] = "healthy"
    reasons, since = [], 0
    if node.retired:
        state, since, reasons = "retired", node.retired, [node.retired_because or "It is retired."]
    elif node.is_silent:
        state, since, reasons = "silent", node.last_heard or node.known_since, [_silence(node)]
    elif node.key in troubles.blind:
        word = device_word(card.vendor for card in node.cards)
        state, reasons = "faulty", [f"It reports, but its {len(node.cards)} {word}s no longer do."]
    elif hardware:
        state, since = "faulty" if faults else "degraded", min(f.since for f in faults or hardware)
    elif node.key in troubles.unhealthy and node.gpus:
        state, reasons = "degraded", [_UNRAISED]
    if findings and not node.retired:
        # Its own silence is a reason already, but not a wider finding that explains it.
        silences = [f for f in findings if f.subject.kind == NodeSilent.kind and node.is_silent]
        own = [*silences, *faults, *(f for f in hardware if not is_fault(f))]
        wider = [by_key[f.part_of] for f in own if f.part_of in by_key]
        reasons += [f.summary for f in shown(own, wider) if f not in silences]
    listing = node.listing or _UNLISTED
    return NodeStatus(
        cluster=node.cluster or None,
        host=node.host,
        state=state,
        reasons=reasons,
        last_heard=format_instant(node.last_heard) if node.last_heard else None,
        since=format_instant(since) if since else None,
        kinds=sorted({finding.subject.kind for finding in hardware}),
        gpus=node.gpus,
        model=node.model or None,
        scheduler_state=listing.state or None,
        scheduler_reason=listing.reason or None,
        scheduler_name=listing.name or node.host,
        rack=listing.rack or None,
        switch=listing.switch or None,
        as_of=freshness.newest_sample,
        outdated=freshness.outdated,
    )


def is_fault(finding: Finding) -> bool:
    return finding.subject.kind in FAULT_KINDS and finding.severity == "critical"


def _silence(node: Node) -> str:
    if not node.last_heard:
        return "It has never reported."
    length = (node.as_of - node.last_heard) / SECOND
    is_known = length > node.silence_allowed() / SECOND
    return (
        f"It has sent nothing for {duration(length)}." if is_known else "It has stopped reporting."
    )


def outdated_notes(clusters: Iterable[Freshness]) -> list[str]:
    """What a view says of each cluster whose newest sample is old."""
    notes = []
    for own in (own for own in clusters if own.outdated):
        of = f" of the cluster {own.cluster}" if own.cluster else ""
        if own.age_seconds is None:
            notes.append(f"No node{of} has ever reported.")
        else:
            notes.append(
                f"The newest sample{of} is {duration(own.age_seconds)} old. "
                "This shows how things were then, not now."
            )
    return notes
