"""Which hosts, pods and tasks have rollups in a span of time, for runners that check or heal."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from trainmon_agent.times import LAST_INSTANT, SECOND
from trainmon_processor.model.assignments import HostKey, PodKey, Span, TaskKey
from trainmon_processor.model.catalogue import LAST_READING
from trainmon_processor.model.pipeline_metrics import WORKER
from trainmon_processor.query.tiers import WINDOWS, ceiling
from trainmon_processor.stores.base import Columns, StoreError, StoreReader, in_batches
from trainmon_processor.stores.selection import Query

_LAST: Columns = {"last": ("max", LAST_READING)}


class Extent(NamedTuple):
    """The last readings of a host's first and last windows.

    A store may hand a time back as a float, so each can be off by under a microsecond.
    """

    first: int
    last: int


def host_extents(
    store: StoreReader, tags: Mapping[str, Sequence[str]], span: Span
) -> dict[HostKey, Extent]:
    """The extent of each host that has these tags and has rollups in the span."""
    columns: Columns = {"first": ("min", LAST_READING), **_LAST}
    return {
        HostKey(**row.tags): Extent(int(row.values["first"]), int(row.values["last"]))
        for row in store.aggregate(Query("node", tags, *span), columns, HostKey._fields)
    }


def extents_of(store: StoreReader, hosts: Iterable[HostKey], span: Span) -> dict[HostKey, Extent]:
    """The extents of these hosts, or of all if none is given."""
    wanted, found = set(hosts), dict[HostKey, Extent]()
    for tags in [{"host": some} for some in in_batches(own.host for own in wanted)] or [{}]:
        found |= host_extents(store, tags, span)
    return {host: own for host, own in found.items() if host in wanted or not wanted}


def heard_after(store: StoreReader, times: Mapping[HostKey, int], window: int) -> list[HostKey]:
    """Those hosts that have stored readings later than their times, if the store can tell now."""
    try:
        extents = extents_of(store, times, (max(0, min(times.values()) - window), LAST_INSTANT))
    except StoreError:
        return []
    return [host for host, own in extents.items() if own.last > times[host] + SECOND]


def last_pod_readings(
    store: StoreReader, tags: Mapping[str, Sequence[str]], span: Span
) -> dict[PodKey, int]:
    """The time of the last reading in the span, for each pod that has these tags."""
    rows = store.aggregate(Query("pod", tags, *span), _LAST, (*TaskKey._fields, "pod", "host"))
    return {PodKey.from_tags(row.tags): int(row.values["last"]) for row in rows}


def tasks_with_rollups(
    store: StoreReader, tags: Mapping[str, Sequence[str]], names: Iterable[str], span: Span
) -> set[TaskKey]:
    """The runs of the tasks of these names that have rollups in the span."""
    return {
        TaskKey.from_tags(row.tags)
        for some in in_batches(names)
        for query in [Query("task", {**tags, "task": some}, *span)]
        for row in store.aggregate(query, WINDOWS, TaskKey._fields)
    }


def last_window_before(store: StoreReader, end: int) -> int | None:
    """The start of the newest window of any task or node before that time."""
    queries = (Query(name, end=end, fields=[LAST_READING]) for name in ("task", "node"))
    return max((point.time for query in queries for point in store.latest(query)), default=None)


def first_retained_hour(store: StoreReader, now: int) -> int:
    """The first hour that the store's retention of detail keeps whole, or 0 if it keeps all."""
    kept = store.retention().detail_seconds
    return ceiling(now - round(kept * SECOND)) if kept else 0


def has_running_workers(store: StoreReader, since: int) -> bool:
    """Whether a worker has reported since then. The last report of one that left has no gauges."""
    return any("partitions" in point.fields for point in store.latest(Query(WORKER, start=since)))
