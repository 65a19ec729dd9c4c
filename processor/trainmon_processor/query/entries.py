"""Reads stored assignments: the entries of the ledger."""

import logging
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from msgspec.structs import replace

from trainmon_agent.wire.lineprotocol import Point
from trainmon_processor.model import ledger
from trainmon_processor.model.assignments import HostKey, PodKey, Pods, Span, TaskKey
from trainmon_processor.model.catalogue import LAST_READING
from trainmon_processor.model.tagged import decode_tagged
from trainmon_processor.query.extents import last_pod_readings
from trainmon_processor.query.tiers import ceiling
from trainmon_processor.stores.base import StoreError, StoreReader, StoreUnavailable, in_batches
from trainmon_processor.stores.selection import Query

log = logging.getLogger(__name__)


class StoredEntry(NamedTuple):
    """A pod's entry, and the last time at which the pod was known to be running."""

    entry: ledger.Entry
    as_of: int


def tasks_written_since(
    store: StoreReader, tags: Mapping[str, Sequence[str]], since: int
) -> set[str]:
    """The names of the tasks that have an entry stored at or after `since`."""
    query = Query(ledger.MEASUREMENT, tags, since)
    rows = store.aggregate(query, {"entries": ("count", ledger.AS_OF)}, ["task"])
    return {row.tags["task"] for row in rows}


def stored_runs(store: StoreReader, tags: Mapping[str, Sequence[str]]) -> list[TaskKey]:
    """The keys of all runs that have these tags, without a read of their entries."""
    query = Query(ledger.MEASUREMENT, tags)
    rows = store.aggregate(query, {"entries": ("count", ledger.AS_OF)}, TaskKey._fields)
    return [TaskKey.from_tags(row.tags) for row in rows]


def read_entries(
    store: StoreReader, tags: Mapping[str, Sequence[str]]
) -> dict[PodKey, StoredEntry]:
    """The newest entry of each pod that has these tags and was not withdrawn."""
    return {pod: own for pod, own in entries_since(store, tags, 0).items() if own.entry.records}


def entries_since(
    store: StoreReader, tags: Mapping[str, Sequence[str]], since: int
) -> dict[PodKey, StoredEntry]:
    """The newest entry of each pod that has one stored since then. A withdrawn one is empty."""
    seen = {pod: point.time for pod, point in _latest(store, ledger.HEARTBEAT, tags, since)}
    entries = {}
    for pod, point in _latest(store, ledger.MEASUREMENT, tags, since):
        text = str(point.fields.get(ledger.ENTRY)).encode()
        place = f"the stored assignment of {pod.task.task!r}"
        try:
            entry = decode_tagged(place, text, ledger.Entry)
        except ValueError as error:
            log.warning("%s cannot be read, and is left out: %s", place, error)
            continue
        entries[pod] = StoredEntry(entry, max(int(point.fields[ledger.AS_OF]), seen.get(pod, 0)))
    return entries


def entries_within(
    store: StoreReader, tags: Mapping[str, Sequence[str]], span: Span, window: int
) -> dict[PodKey, StoredEntry]:
    """Those of the pods that are known to have run within the span."""
    stored, readings = {}, last_pod_readings(store, tags, span)
    for pod, (entry, as_of) in read_entries(store, tags).items():
        # A pod's rollups can be a minute fresher than its entry.
        as_of = max(as_of, ceiling(readings.get(pod, -1) + 1, window))
        if any(r.within(*span) and (r.end or as_of) > span[0] for r in entry.records):
            stored[pod] = StoredEntry(entry, as_of)
    return stored


def until_last_known(stored: Mapping[PodKey, StoredEntry]) -> Pods:
    """Each pod's records, with the open ones ended at the last time they were known to run."""
    return {
        pod: tuple(replace(r, end=r.end or max(r.start, as_of)) for r in entry.records)
        for pod, (entry, as_of) in stored.items()
    }


def progress_to_resume(
    store: StoreReader, tasks: Set[TaskKey]
) -> tuple[dict[PodKey, StoredEntry], dict[HostKey, int]]:
    """These tasks' entries and each host's newest window. Raises StoreUnavailable."""
    entries: dict[PodKey, StoredEntry] = {}
    try:
        for names in in_batches(key.task for key in tasks):
            entries |= read_entries(store, {"task": names})
        nodes = [point for point in store.latest(Query("node")) if LAST_READING in point.fields]
    except StoreUnavailable:
        raise
    except StoreError as error:  # a token may be for writing only
        log.warning("assignments that changed while no worker ran will not be healed: %s", error)
        return {}, {}
    entries = {pod: own for pod, own in entries.items() if pod.task in tasks}
    return entries, {HostKey.from_tags(point.tags): point.time for point in nodes}


def _latest(
    store: StoreReader, measurement: str, tags: Mapping[str, Sequence[str]], since: int
) -> Iterator[tuple[PodKey, Point]]:
    """Each pod's newest point. Other programs' points in that measurement are skipped."""
    for point in store.latest(Query(measurement, tags, since)):
        if point.tags.keys() >= {"task", "pod", "host"} and ledger.AS_OF in point.fields:
            yield PodKey.from_tags(point.tags), point
