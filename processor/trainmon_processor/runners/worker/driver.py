"""Connects the worker's state machine to Kafka, the store and the clock."""

import logging
import threading
import time
from contextlib import ExitStack, closing, suppress

from kafka import TopicPartition
from kafka.errors import AuthorizationError, InvalidSessionTimeoutError, KafkaError

from trainmon_agent.errors import TrainmonError, UsageError
from trainmon_agent.kafka.connection import when_kafka_answers
from trainmon_agent.kafka.topics import COMPACTED, ensure_topics
from trainmon_processor.config import Config
from trainmon_processor.history.keeper import history_in_background
from trainmon_processor.model.delivery import workers_of
from trainmon_processor.model.pipeline_metrics import REPORT_SECONDS
from trainmon_processor.notify.notifier import Notifier
from trainmon_processor.runners.garbage import collect_rarely
from trainmon_processor.runners.healing.background import BackgroundHealer
from trainmon_processor.runners.mismatches import Mismatches
from trainmon_processor.runners.worker import requests as ask
from trainmon_processor.runners.worker.clock import Clock, Every
from trainmon_processor.runners.worker.dead_letters import DeadLetters
from trainmon_processor.runners.worker.group import Group
from trainmon_processor.runners.worker.intake import Counts
from trainmon_processor.runners.worker.machine import State, Steps, Worker
from trainmon_processor.runners.worker.parts_topic import PartsTopic
from trainmon_processor.runners.worker.self_report import SelfReport
from trainmon_processor.schedulers.feeds import CombinedFeed, Feed
from trainmon_processor.schedulers.topic import TopicFeed
from trainmon_processor.stores.base import Store, StoreUnavailable

log = logging.getLogger(__name__)


class Driver(ExitStack):
    """The worker's main loop: polls Kafka, feeds the state machine, and performs its requests."""

    def __init__(self, config: Config, store: Store) -> None:
        super().__init__()
        self._config, self._store, kafka = config, store, config.kafka
        self._report, self._mismatches = SelfReport(config), Mismatches()
        self._notifier = self.enter_context(closing(Notifier(config, workers_of(kafka.group))))
        self._parts_topic = self.enter_context(closing(PartsTopic(kafka)))
        self._dead_letters = self.enter_context(closing(DeadLetters(kafka)))
        self._counts = Counts()
        self._worker = Worker(config, _clock(), self._counts)
        if config.listen:
            from trainmon_agent.outputs.prometheus import MetricsServer
            from trainmon_processor.runners.worker.metrics import WorkerMetrics

            self.enter_context(closing(MetricsServer(config.listen, WorkerMetrics(self._report))))

    def run(self, file: Feed, stop: threading.Event) -> None:
        collect_rarely()
        config, kafka = self._config, self._config.kafka
        if not (topic := when_kafka_answers(kafka, stop, lambda: _open_topics(config))):
            return
        self._topic = self.enter_context(closing(topic))
        self._feed = CombinedFeed(topic, file) if config.tasks else topic
        if not config.tasks and not topic.watermarks:
            log.info("there are no tasks until `trainmon watch` runs, or --tasks names a file")
        if group := when_kafka_answers(kafka, stop, lambda: Group(kafka)):
            self._group = self.enter_context(closing(group))
            self._history = self.enter_context(history_in_background(config))
            self._healer = self.enter_context(closing(BackgroundHealer(config)))
            self._work(stop)

    def _work(self, stop: threading.Event) -> None:
        timers = (Every(seconds, time.monotonic()) for seconds in (1, 1, 5, 60, REPORT_SECONDS))
        self._ticks, updates, self._topic_checks, self._host_checks, self._reports = timers
        failing = False
        while not stop.is_set():
            try:
                self._step()
                failing = failing and self._group.disturbed
            except AuthorizationError as error:
                raise TrainmonError(f"Kafka refuses this worker: {error}") from None
            except InvalidSessionTimeoutError:
                raise UsageError("the brokers do not allow this kafka.session_timeout") from None
            except KafkaError as error:
                if not failing:
                    log.warning("Kafka: %s; going back to the last commit", error)
                failing = self._group.disturbed = True
                stop.wait(0.5)
            self._dead_letters.post_all(self._counts.refused)
            if updates.is_due(time.monotonic()):
                self._report_on_itself()
        self._notifier.stand_down()
        self._healer.close()
        self._worker.stale.unconfirmed |= self._healer.take_written()
        self._report_on_itself(leaving=True)
        with suppress(KafkaError):
            if not self._group.disturbed:
                self._perform(self._worker.stop())
        self._perform(self._worker.leave())

    def _step(self) -> None:
        worker, group = self._worker, self._group
        batches, assignments = group.poll(), self._feed.current()
        worker.advance(_clock(), assignments)
        # The healer writes in this worker's name, so its writes need the same proof.
        worker.stale.unconfirmed |= self._healer.take_written()
        if group.disturbed:
            self._healer.stand_down()
            self._notifier.stand_down()
            worker.revoke()
            if group.is_stable():
                self._take_over()
        else:
            worker.receive(batches)
        self._perform(worker.checkpoint())
        if group.disturbed or not group.is_stable():
            return
        group.set_paused(worker.store_failures > 0)
        if self._topic_checks.is_due(now := time.monotonic()) and group.replaced_topics():
            worker.flush()
            # What it holds of the old topic cannot be made again, so that is stored first.
            group.disturbed |= worker.state is State.RUNNING and self._perform(worker.stop())
        elif self._ticks.is_due(now):
            self._topic.note_listening(worker.tick(caught_up := group.caught_up()))
            is_idle = worker.state is State.RUNNING and caught_up >= worker.partitions.keys()
            # Kafka gives this partition to one worker, which makes it the healer and notifier.
            if TopicPartition(self._config.kafka.parts_topic, 0) in worker.partitions:
                self._healer.lead(assignments, is_idle)
                if worker.state is State.RUNNING:
                    self._notifier.lead(assignments)
            if is_idle and self._host_checks.is_due(now):
                # Windows that wait for a watcher are not stored yet.
                until = min([time.time_ns(), *assignments.complete_until.values()])
                self._mismatches.check_hosts(assignments, self._store, until)

    def _take_over(self) -> None:
        for topic in self._group.replaced_topics():
            log.error("%s was recreated; the unread records of the old topic are lost", topic)
            self._counts["replaced_topics"] += 1
        partitions, commits = self._parts_topic.count_partitions(), self._group.rewind()
        self._worker.assign(commits, partitions, self._group.was_evicted())
        log.info("working on %d partitions", len(commits))

    def _perform(self, steps: Steps) -> bool:
        """Whether the store took all. Raises KafkaError, or StoreError if waiting will not help."""
        was_down, answer = self._worker.store_failures, None
        try:
            with suppress(StopIteration):
                while True:
                    answer = self._answer(steps.send(answer))
        except StoreUnavailable as error:
            if not was_down:
                log.warning("%s; pausing until it is back", error)
            self._worker.store_failed()
            return False
        if was_down and not self._worker.store_failures:
            log.info("the store takes writes again")
        return True

    def _answer(self, request: ask.Request) -> object:
        match request:
            case ask.Read(query):
                return query(self._store)
            case ask.ReadParts(partition, since, before):
                return self._parts_topic.read_again(partition, since, before)
            case ask.SendParts(parts, calls):
                self._parts_topic.send(parts, calls)
            case ask.Write(points):
                self._counts.reject(self._store.write(points))
                self._mismatches.check_processes(points)
                self._report.note_stored(points)
                self._history.note(points)
            case ask.Commit(offsets):
                self._group.commit(offsets)
        return _clock()

    def _report_on_itself(self, leaving: bool = False) -> None:
        worker, group, letters = self._worker, self._group, self._dead_letters
        figures = {**self._counts, **self._healer.counts, **self._notifier.gauges()}
        figures |= {"partitions": len(worker.partitions), "lost_dead_letters": letters.lost}
        figures["paused"] = int(worker.store_failures > 0)
        if group.lag is not None and not group.disturbed:
            figures["lag_records"] = group.lag
        feeds = {feed: own.complete_until for feed, own in self._topic.live_watermarks().items()}
        self._report.update(figures, feeds, worker.fleet.quiet_seconds())
        if self._reports.is_due(time.monotonic()) or leaving:
            worker.own_points += self._report.points(leaving)


def _clock() -> Clock:
    return Clock(time.time_ns(), time.monotonic())


def _open_topics(config: Config) -> TopicFeed:
    kafka = config.kafka
    layout = {"num_partitions": kafka.partitions}
    layouts = {str(kafka.samples_topic): layout, kafka.parts_topic: layout}
    ensure_topics(kafka, {**layouts, kafka.assignments_topic: COMPACTED})
    try:
        ensure_topics(kafka, {kafka.dead_letter_topic: {"num_partitions": 1}})
    except TrainmonError as error:  # no rollup depends on it
        log.warning("%s; what is refused is only counted", error)
    return TopicFeed(config)
