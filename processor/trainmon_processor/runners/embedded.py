"""The agent's samples, through the core, into a store, in one process."""

import logging
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache
from itertools import groupby
from queue import SimpleQueue
from time import time_ns

from trainmon_agent.sources.base import Node
from trainmon_agent.sources.collector import Collector, node_tags
from trainmon_agent.sources.schedule import daemon_timeout, ticks
from trainmon_agent.times import SECOND
from trainmon_agent.wire.catalogue import JOB_EVENT
from trainmon_agent.wire.lineprotocol import Point
from trainmon_processor.config import Config
from trainmon_processor.findings.pipeline import Pipeline
from trainmon_processor.findings.registry import scope_of
from trainmon_processor.history.keeper import HistoryKeeper
from trainmon_processor.model.assignments import Assignments, HostKey
from trainmon_processor.model.finding import Finding
from trainmon_processor.model.ledger import Ledger
from trainmon_processor.model.nodes import SEEN_EVERY, Retirement
from trainmon_processor.model.units import duration, printable
from trainmon_processor.notify.notifier import Notifier
from trainmon_processor.query.entries import read_entries
from trainmon_processor.query.findings import findings_to_resume
from trainmon_processor.query.known_nodes import nodes_to_resume, read_retirements
from trainmon_processor.rollup.samples import Samples, to_sample
from trainmon_processor.rollup.tables import Rollups
from trainmon_processor.runners.mismatches import Mismatches
from trainmon_processor.schedulers.feeds import CombinedFeed, Feed
from trainmon_processor.schedulers.tracker import Scheduler, Tracker
from trainmon_processor.schedulers.watching import SchedulerFeed
from trainmon_processor.stores.base import Store, StoreUnavailable

log = logging.getLogger(__name__)

MOST_UNWRITTEN = 100_000


class Embedded:
    """The embedded runner. Its hosts share one clock, so one watermark serves them all."""

    def __init__(
        self,
        config: Config,
        open_store: Callable[[], Store],
        notifier: Notifier | None = None,
        on_opened: Callable[[Finding], None] = lambda _: None,
        only_held_gpus: bool = False,
        on_changed: Callable[[Finding], None] = lambda _: None,
    ) -> None:
        """`open_store` is tried at each write until it works. The caller closes the store.

        A command stores `only_held_gpus`, or it would overwrite those of the job beside it.
        """
        self._config = config
        self._notifier = notifier
        self._on_opened, self._on_changed = on_opened, on_changed
        self._only_held_gpus = only_held_gpus
        self._open = cache(lambda: (store := open_store(), HistoryKeeper(store)))
        self._window = config.window.nanoseconds
        self._mismatches = Mismatches()
        self._has_resumed = self._is_failing = False
        self._hosts: set[HostKey] = set()
        self._unwritten = Rollups()
        self._unannounced: list[Finding] = []
        self._last_stamp = self._newest = self._watermark = self._asked_at = self._stored_until = 0
        self._obeyed: set[Retirement] = set()
        self._begin()

    def go_on_from(self, stored_until: int, last_stamp: int) -> None:
        """Continue another's work. It has stored the earlier windows, at times up to that stamp."""
        self._stored_until, self._last_stamp = stored_until, last_stamp

    def add(self, points: Iterable[Point], assignments: Assignments) -> None:
        """Take in one tick, and roll up the windows that it closes."""
        samples = list(filter(None, map(to_sample, points)))
        if not samples:
            return
        newest = max(sample.time for sample in samples)
        self._note_hosts(samples, assignments)
        if newest < self._watermark - self._window:
            self._begin_again(newest, assignments)
        self._pipeline.add(samples)
        self._newest = max(self._newest, newest)
        closing_time = self._newest - self._config.grace.nanoseconds
        self._roll_up(min([closing_time, *assignments.complete_until.values()]), assignments)

    def add_windows(self, points: Iterable[Point], until: int, assignments: Assignments) -> None:
        """Roll up all the samples up to a window's end, in order of time, as a replay does."""
        samples = list(filter(None, map(to_sample, points)))
        self._note_hosts(samples, assignments)
        events = [own for own in samples if JOB_EVENT in own.schema.kinds]  # of no window
        samples = [own for own in samples if JOB_EVENT not in own.schema.kinds]
        for number, own in groupby(samples, lambda sample: sample.time // self._window):
            if number * self._window > self._watermark:
                self._roll_up(number * self._window, assignments)
            self._pipeline.add(own)
            self._roll_up((number + 1) * self._window, assignments)
        self._newest = samples[-1].time if samples else self._newest
        self._pipeline.add(events)
        self._roll_up(until, assignments)

    def write(self, assignments: Assignments) -> bool:
        """Store what is rolled up. If the store does not take it now, it waits in memory."""
        try:
            self._resume(assignments)
            self._write(assignments)
            self._obey_retirements()
        except StoreUnavailable as error:
            if not self._is_failing:
                log.warning("%s; the newest %d rollups wait in memory", error, MOST_UNWRITTEN)
            self._is_failing = True
            self._unwritten.keep_newest(MOST_UNWRITTEN)
        else:
            self._is_failing = False
            self._open()[1].update_if_due()
        return not self._is_failing

    def finish(self, assignments: Assignments, for_good: bool = False) -> None:
        """Write what remains.

        With `for_good`, no later run may resume, so all findings but broken nodes' are closed.
        """
        if self._newest:
            self._roll_up(self._newest + self._window, assignments, final=True)
            if for_good:
                self._pipeline.close_findings(self._newest)
                self._roll_up(self._newest + self._window, assignments, final=True)
            self._write(assignments)
            self._open()[1].finish()

    def _begin(self) -> None:
        self._pipeline = Pipeline(self._window, self._config.findings, whole_fleet=False)
        self._ledger = Ledger(self._window)
        self._newest = self._watermark = 0

    def _begin_again(self, time: int, assignments: Assignments) -> None:
        """Restart the pipeline after the clock was set back to before the watermark."""
        log.warning("the clock was set back by about %s", duration((self._newest - time) / SECOND))
        self._roll_up(self._newest + self._window, assignments)
        still_open = self._pipeline.open_findings()
        self._begin()
        self._pipeline.resume(still_open)

    def _note_hosts(self, samples: list[Samples], assignments: Assignments) -> None:
        if not self._hosts:
            self._hosts = {sample.host for sample in samples}
            with suppress(StoreUnavailable):  # the write that follows says so
                self._resume(assignments)

    def _resume(self, assignments: Assignments) -> None:
        """Other programs may share the store, with tasks of their own."""
        if self._hosts and not self._has_resumed:
            ours = self._hosts | {pod.task for pod in assignments.pods}
            stored = [f for f in findings_to_resume(self._open()[0]) if scope_of(f.subject) in ours]
            self._pipeline.resume([*stored, *self._pipeline.open_findings()])
            nodes = nodes_to_resume(self._open()[0], [key.host for key in self._hosts])
            nodes = [node for node in nodes if node.key in self._hosts]
            self._pipeline.fleet.resume(nodes)
            if not self._only_held_gpus:  # A command may be shown only the cards of its job.
                self._pipeline.expect_cards(nodes)
            self._has_resumed = True

    def _obey_retirements(self) -> None:
        if abs(self._newest - self._asked_at) >= SEEN_EVERY:
            self._asked_at = self._newest
            for order in set(read_retirements(self._open()[0])) - self._obeyed:
                self._obeyed.add(order)
                self._pipeline.fleet.retire(order)

    def _roll_up(self, time: int, assignments: Assignments, final: bool = False) -> None:
        boundary = time - time % self._window
        self._watermark = max(self._watermark, boundary)
        rollups = self._pipeline.close_before(boundary, assignments)
        if self._only_held_gpus:
            gpus, rollups = rollups.split(("gpu",))
            rollups += [point for point in gpus if point.fields.get("task")]
        if boundary > self._stored_until:
            self._unwritten += rollups
        changes = self._pipeline.take_changes(final)
        for change in changes:
            self._on_changed(change.finding)
            if change.event in ("opened", "regraded"):
                self._on_opened(change.finding)
        changed = [change.finding for change in changes]
        self._unwritten += [
            self._notifier.point(f) if self._notifier else f.point() for f in changed
        ]
        self._unwritten += self._pipeline.fleet.take_points(final)
        self._unannounced += changed
        # Of a pod's stored entries the latest counts, so their stamps must not go back.
        self._last_stamp = max(time_ns(), self._last_stamp + 1)
        self._unwritten += self._ledger.update(assignments, boundary, self._last_stamp, final)

    def _write(self, assignments: Assignments) -> None:
        store, history = self._open()
        if self._unwritten:
            store.write(self._unwritten)
            self._mismatches.check_processes(self._unwritten)
            history.note(self._unwritten)
            self._unwritten = Rollups()
        if self._notifier:
            self._notifier.lead_alone(assignments, self._unannounced)
        self._unannounced = []


def log_finding(finding: Finding) -> None:
    """One line on stderr, which for a command is its job's log."""
    subject = finding.subject
    device = f"{finding.device_word} {subject.index}" if subject.index else subject.device
    place = ", ".join(filter(None, (subject.task, subject.host, device)))
    text = f"{finding.severity}: {subject.kind} ({place}): {finding.summary} {finding.next_step}"
    log.warning("%s", printable(text))


class InBackground:
    """Drives an `Embedded` in a thread of its own, so that no sample waits for a write."""

    def __init__(self, embedded: Embedded) -> None:
        self._embedded = embedded
        self._ticks: SimpleQueue[tuple[list[Point], Assignments] | None] = SimpleQueue()
        self._pool = ThreadPoolExecutor(1, "store")
        self._driver = self._pool.submit(self._drive)

    def add(self, points: list[Point], assignments: Assignments) -> None:
        """Raises what has ended the thread, if anything has."""
        if self._driver.done():
            self._driver.result()
        self._ticks.put((points, assignments))

    def close(self) -> None:
        """Returns once every tick has been taken in."""
        self._ticks.put(None)
        self._pool.shutdown()
        self._driver.result()

    def _drive(self) -> None:
        while tick := self._ticks.get():
            self._embedded.add(*tick)
            if self._ticks.empty():  # one write serves all the ticks that came during the last
                self._embedded.write(tick[1])


def with_scheduler(
    config: Config, store: Store, scheduler: Scheduler, file: Feed, stop: threading.Event
) -> Feed:
    """The store has what an earlier run knew, so that what ended meanwhile can be closed."""
    settings, host = config.scheduler, node_tags(config.agent)["host"]
    stored = [
        own
        for own in read_entries(store, {"cluster": [settings.cluster or ""]}).values()
        if own.entry.records[0].feed == settings.feed_name and own.entry.is_open(time_ns())
    ]
    known = Assignments(record for own in stored for record in own.entry.records)
    seen_until = max((own.as_of for own in stored), default=0)
    tracker = Tracker(known, seen_until, settings.retention.nanoseconds)
    return CombinedFeed(SchedulerFeed(config, scheduler, tracker, host, stop), file)


def monitor_node(config: Config, store: Store, feed: Feed, stop: threading.Event) -> None:
    interval = config.agent.interval
    sender = f"run {node_tags(config.agent)['host']}"
    with closing(Notifier(config, sender)) as notifier:
        embedded = Embedded(config, lambda: store, notifier, log_finding)
        with (
            closing(InBackground(embedded)) as background,
            closing(Collector(Node(config.agent, is_daemon=True))) as collector,
        ):
            for _ in ticks(interval, stop):
                samples = collector.tick(daemon_timeout(config.agent, interval))
                background.add(samples, feed.current())
        embedded.finish(feed.current())
