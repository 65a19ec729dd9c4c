"""Runs the healer beside a worker, at a pace that leaves live windows fresh."""

import logging
import threading
import time
from concurrent.futures import CancelledError

from kafka.errors import KafkaError

from trainmon_agent.errors import TrainmonError
from trainmon_agent.kafka.topics import TopicLog
from trainmon_processor.config import Config
from trainmon_processor.model.assignments import Assignments, HostKey, Span
from trainmon_processor.runners.healing.healer import Healer
from trainmon_processor.runners.worker.clock import Every
from trainmon_processor.stores import open_store

log = logging.getLogger(__name__)

ROUND_SECONDS = 3
SLICE_SECONDS = 0.05  # it works this long, and then rests as long
PATIENCE_SECONDS = 30  # for a worker that is behind, after which it heals anyway


class BackgroundHealer:
    """Runs each round in a thread. `lead` starts them, and `stand_down` interrupts one."""

    def __init__(self, config: Config) -> None:
        self._store = open_store(config, write=True)
        samples = TopicLog(config.kafka, config.kafka.samples_topic)
        self._healer = Healer(config, self._store, samples, self._pace)
        self.counts, self._rounds = self._healer.counts, Every(ROUND_SECONDS)
        self._round, self._stood_down = threading.Thread(), threading.Event()
        self._is_idle = self._is_failing = False
        self._last_idle = self._last_rest = time.monotonic()

    def lead(self, assignments: Assignments, is_idle: bool) -> None:
        self._is_idle, now = is_idle, time.monotonic()
        self._last_idle = now if is_idle else self._last_idle
        may_start = is_idle or now - self._last_idle >= PATIENCE_SECONDS
        if may_start and not self._round.is_alive() and self._rounds.is_due(now):
            self._stood_down.clear()
            self._round = threading.Thread(target=self._heal, args=[assignments], daemon=True)
            self._round.start()

    def stand_down(self) -> None:
        self._stood_down.set()

    def take_written(self) -> set[tuple[HostKey, Span]]:
        """What it has written since the last call, or is still writing."""
        if self._round.is_alive():
            return self._healer.written.copy()
        written, self._healer.written = self._healer.written, set()
        return written

    def close(self) -> None:
        self.stand_down()
        if self._round.is_alive():
            self._round.join(10)
        if not self._round.is_alive():
            self._store.close()

    def _heal(self, assignments: Assignments) -> None:
        self._last_rest = time.monotonic()
        try:
            self._healer.heal(assignments, time.time_ns())
            self._is_failing = False
        except CancelledError:
            pass
        except (TrainmonError, KafkaError, OSError) as error:
            if not self._is_failing:
                log.warning("stale ranges cannot be healed for now: %s", error)
            self._is_failing = True

    def _pace(self, _stage: str, _done: int, _total: int | None) -> None:
        if (worked := time.monotonic() - self._last_rest) > SLICE_SECONDS:
            self._stood_down.wait(min(worked, 1) * (1 if self._is_idle else 4))
            self._last_rest = time.monotonic()
        if self._stood_down.is_set():
            raise CancelledError
