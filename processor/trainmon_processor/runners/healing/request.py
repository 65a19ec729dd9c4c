"""`trainmon process --reprocess`: a recomputation of every host, asked for by hand."""

import logging
import time
from collections.abc import Mapping
from contextlib import closing

from trainmon_agent.errors import TrainmonError, UsageError
from trainmon_agent.kafka.connection import kafka_errors_explained
from trainmon_agent.kafka.topics import TopicLog
from trainmon_agent.times import SECOND, describe_span, format_instant
from trainmon_agent.wire.lineprotocol import Point, portable
from trainmon_processor.config import Config
from trainmon_processor.model.assignments import Assignments, PodKey, Span
from trainmon_processor.model.ledger import Ledger
from trainmon_processor.model.stale import StaleRange
from trainmon_processor.query.entries import StoredEntry, entries_within, until_last_known
from trainmon_processor.query.stale import read_ranges
from trainmon_processor.query.tiers import ceiling, floor
from trainmon_processor.rollup.cadence import LOOK_BACK
from trainmon_processor.runners.healing.recompute import Recomputation
from trainmon_processor.runners.progress import Progress
from trainmon_processor.schedulers.feeds import CombinedFeed, Feed
from trainmon_processor.schedulers.topic import TopicFeed
from trainmon_processor.stores.base import Store

log = logging.getLogger(__name__)

Stored = Mapping[PodKey, StoredEntry]


def reprocess(config: Config, store: Store, file: Feed, period: Span, progress: Progress) -> None:
    window, now, kafka = config.window.nanoseconds, time.time_ns(), config.kafka
    still_open = floor(now - config.grace.nanoseconds - window, window)
    start, end = span = floor(period[0], window), min(ceiling(period[1], window), still_open)
    if start >= end:
        raise UsageError("no window between --since and --until is over yet")
    job = Recomputation(config, store, TopicLog(kafka, kafka.samples_topic), progress)
    with kafka_errors_explained(kafka), job:
        assignments = _assignments(config, file, span)
        if (earliest := job.begin(start, end, now)[0]) > start:
            raise TrainmonError(
                "Kafka's retention has removed samples that this range needs, or InfluxDB's would "
                f"refuse its rollups; the earliest --since is {format_instant(earliest)}"
            )
        if not (heard := job.read((), LOOK_BACK)):
            raise TrainmonError(f"{kafka.samples_topic} has no samples {describe_span(span)}")
        stored = entries_within(store, job.tags, span, window)
        if others := {entry.window for entry, _ in stored.values()} - {window}:
            stored_as = f"the store has this range in windows of {min(others) / SECOND:g} s"
            raise UsageError(f"{stored_as}; give the same --window")
        everyone, clusters = _with_unlisted(assignments, stored), job.tags["cluster"]
        pods = {own.pod_key for own in everyone if own.cluster in clusters and own.within(*span)}
        as_of = min(end, ceiling(max(heard.values()) + 1, window))
        entries = _corrections(stored, assignments, pods, span, as_of, window)
        # The empty name is that of the findings of no task.
        names = {"", *(pod.task.task for pod in (*stored, *assignments.pods))}
        try:
            count = job.replace(everyone, heard, {pod.task for pod in pods}, None, names, entries)
        except BaseException:
            if job.has_changed_store:
                log.error("rollups %s are incomplete until this is run again", describe_span(span))
            raise
    # As a healed range, it is healed again if a worker writes over it from stale parts.
    done = [own for own in read_ranges(store) if start <= own.start and own.end <= end]
    done.append(StaleRange("request", start, end, marked=time.time_ns()))
    store.write([own.healed().point() for own in done])
    log.info("stored %d rollups %s", count, describe_span(span))


def _assignments(config: Config, file: Feed, span: Span) -> Assignments:
    with closing(TopicFeed(config)) as topic:
        for feed, watermark in topic.watermarks.items():
            name, until = portable(feed.name), watermark.complete_until
            # Of a watcher that has gone for good, no pod is kept.
            kept_since = until - (watermark.retention if feed in topic.live_watermarks() else 0)
            if span[0] < kept_since:
                raise TrainmonError(
                    f"the watcher {name} has dropped the pods that ended before "
                    f"{format_instant(kept_since)}; choose a later --since"
                )
            if until < span[1]:
                log.warning("the watcher %s has sent nothing after %s", name, format_instant(until))
        return CombinedFeed(topic, file).current()


def _with_unlisted(assignments: Assignments, stored: Stored) -> Assignments:
    """A task that the assignments do not name stays as the store has it."""
    listed = {pod.task for pod in assignments.pods}
    unlisted = {pod: own for pod, own in stored.items() if pod.task not in listed}
    if names := sorted({portable(pod.task.task) for pod in unlisted}):
        shown = ", ".join(names[:10]) + (f" and {len(names) - 10} more" if names[10:] else "")
        advice = "To withdraw one, list it with its end equal to its start"
        log.warning("tasks with no assignments keep the stored ones: %s. %s", shown, advice)
    return assignments.updated(until_last_known(unlisted))


def _corrections(
    stored: Stored, assignments: Assignments, pods: set[PodKey], span: Span, as_of: int, window: int
) -> list[Point]:
    """The entries of these pods and of the stored ones, which withdraw those that have gone."""
    ledger, now, listed = Ledger(window), time.time_ns(), {pod.task for pod in assignments.pods}
    pods = pods | stored.keys()
    kept = Assignments(r for r in assignments if r.pod_key in pods and r.within(0))
    gone = sorted(pod for pod in stored if pod.task in listed and pod not in kept.pods)
    for pod, records in until_last_known({pod: stored[pod] for pod in gone}).items():
        start, end = lasted = records[0].start, records[-1].end or 0
        beyond = f"; it has rollups outside this range, {describe_span(lasted)}"
        log.warning(
            "withdrawing the pod %s of %s, which is no longer assigned%s",
            *map(portable, (pod.pod, pod.task.task)),
            beyond if start < span[0] or end > span[1] else "",
        )
    ledger.resume({pod: own for pod, own in stored.items() if pod in kept.pods})
    return ledger.update(kept, as_of, now) + ledger.withdraw(gone, now)
