"""The pipeline's health as the store shows it: freshness, hosts, and the workers' counts."""

import time
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress

import msgspec

from trainmon_agent.times import SECOND
from trainmon_agent.wire.lineprotocol import Value
from trainmon_processor.config import Config
from trainmon_processor.model.assignments import HostKey
from trainmon_processor.model.catalogue import LAST_READING, NODE_AGENT
from trainmon_processor.model.nodes import Node
from trainmon_processor.model.pipeline_metrics import (
    REPORT_SECONDS,
    WORKER,
    WORKER_COUNTS,
    WORKER_GAUGES,
)
from trainmon_processor.model.stale import StaleRange
from trainmon_processor.query.inventory import current_nodes
from trainmon_processor.query.node_states import Freshness, NodeStatus, judge_nodes
from trainmon_processor.query.stale import read_ranges
from trainmon_processor.stores.base import Columns, Function, StoreReader
from trainmon_processor.stores.selection import Query

WORKER_GONE_AFTER = 3 * REPORT_SECONDS * SECOND
AHEAD_BY = 30 * SECOND  # less than this moves few samples to the wrong task


class HostAhead(msgspec.Struct):
    cluster: str
    host: str
    ahead_seconds: float


class SilentHost(msgspec.Struct):
    cluster: str
    host: str
    silent_seconds: float | None  # None if it has never been heard
    is_doubtful: bool = False  # its samples are old, but the workers have not found it silent


class Agent(msgspec.Struct):
    """A host's newest `node_agent` point, and the records that it lost in the period."""

    cluster: str
    host: str
    agents: int = 1
    version: str | None = None
    spool_records: int | None = None
    spool_bytes: int | None = None
    lost_records: int = 0


class StoreStatus(msgspec.Struct):
    freshness_seconds: float | None  # since the end of the newest window
    hosts: int
    silent_hosts: list[SilentHost]
    nodes: dict[str, int]  # how many are in each state
    faulty_nodes: list[NodeStatus]
    clusters: list[Freshness]
    hosts_ahead: list[HostAhead]
    agent_versions: dict[str, int]
    agents: list[Agent]  # only those with a backlog, a loss or a twin
    workers: dict[str, dict[str, Value]]
    counts: dict[str, int]  # empty if no worker has reported in the period
    stale_ranges: list[StaleRange]  # that wait to be healed, or were lost in the period


def ask_store(
    store: StoreReader, config: Config, since: int, assigned: Collection[HostKey]
) -> StoreStatus:
    now, window = time.time_ns(), config.window.nanoseconds
    heard = _last_readings(store, since)
    # A clock that is ahead must not make the rollups look fresh, or the other hosts silent.
    punctual = {host: min(last, now) for host, last in heard.items() if last <= now + AHEAD_BY}
    ahead = sorted(heard.keys() - punctual.keys())
    newest = max(punctual.values(), default=0)
    freshness = max(0.0, (now - (newest // window + 1) * window) / SECOND) if newest else None
    nodes, troubles = current_nodes(store, {})
    fleet = judge_nodes(store, {}, nodes, troubles, ["faulty"])
    # Stored states may lag or be missing, so a host also counts if only its rollups show it.
    silent = {key for key, node in nodes.items() if node.is_silent}
    silent |= _silent(punctual, nodes, config) | (set(assigned) - heard.keys())
    last_heard = {key: node.last_heard for key, node in nodes.items()} | heard
    silent_hosts = [
        SilentHost(
            *key,
            (now - last) / SECOND if (last := last_heard.get(key)) else None,
            is_doubtful=key in nodes and bool(nodes[key].keeper) and not nodes[key].is_silent,
        )
        for key in sorted(silent)
        if key not in nodes or not nodes[key].retired
    ]
    agents = _agents(store, Query(NODE_AGENT, start=since))
    return StoreStatus(
        freshness,
        len(heard),
        silent_hosts,
        fleet.counts,
        fleet.nodes,
        fleet.clusters,
        [HostAhead(*host, (heard[host] - now) / SECOND) for host in ahead],
        dict(Counter(agent.version for agent in agents if agent.version).most_common()),
        [a for a in agents if a.agents > 1 or a.spool_records or a.lost_records],
        _workers(store, now),
        _counts(store, since),
        [
            stale
            for stale in read_ranges(store)
            if stale.state != "lost" or stale.marked >= since
            if stale.cause != "gap" or stale.makes_figures_wrong  # Every new host has a gap.
        ],
    )


def _last_readings(store: StoreReader, since: int) -> dict[HostKey, int]:
    columns: Columns = {"last": ("max", LAST_READING)}
    rows = store.aggregate(Query("node", start=since), columns, HostKey._fields)
    return {HostKey(**row.tags): int(row.values["last"]) for row in rows}


def _silent(
    heard: Mapping[HostKey, int], nodes: Mapping[HostKey, Node], config: Config
) -> set[HostKey]:
    """The hosts that are silent compared with the others, so a lagging pipeline blames none."""
    newest: dict[str, int] = {}
    for host, last in heard.items():
        newest[host.cluster] = max(last, newest.get(host.cluster, 0))
    # A whole cluster can fall silent too, but its watcher may hold it back for a while.
    elsewhere = max(newest.values(), default=0) - config.feed_wait.nanoseconds
    return {
        host
        for host, last in heard.items()
        for silence in [max(newest[host.cluster], elsewhere) - last]
        if silence > config.silent_after * SECOND
        if host not in nodes or silence > 3 * nodes[host].interval
    }


def _agents(store: StoreReader, query: Query) -> list[Agent]:
    losses = ("dropped_records", "torn_records")
    functions: tuple[Function, ...] = "min", "max"
    columns: Columns = {f"{f}_{name}": (f, name) for name in losses for f in functions}
    lost = {
        HostKey(**row.tags): sum(
            row.values.get(f"max_{name}", 0) - row.values.get(f"min_{name}", 0) for name in losses
        )
        for row in store.aggregate(query, columns, HostKey._fields)
    }
    agents = []
    for point in store.latest(query):
        host = HostKey(point.tags.get("cluster", ""), point.tags.get("host", ""))
        known = {**point.fields, **host._asdict(), "lost_records": int(lost.get(host, 0))}
        with suppress(msgspec.ValidationError):  # another program's point of that name
            agents.append(msgspec.convert(known, Agent))
    return sorted(agents, key=lambda agent: (agent.cluster, agent.host))


def _workers(store: StoreReader, now: int) -> dict[str, dict[str, Value]]:
    return {
        point.tags["worker"]: {
            metric.name: point.fields[metric.name]
            for metric in WORKER_GAUGES
            if metric.name in point.fields
        }
        for point in store.latest(Query(WORKER, start=now - WORKER_GONE_AFTER))
        # One that has left has only its last counts.
        if "partitions" in point.fields and "worker" in point.tags
    }


def _counts(store: StoreReader, since: int) -> dict[str, int]:
    columns: Columns = {m.name.removesuffix("_delta"): ("sum", m.name) for m in WORKER_COUNTS}
    rows = store.aggregate(Query(WORKER, start=since), columns)
    return {name: int(count) for row in rows for name, count in row.values.items()}
