"""A worker's memory through hours of task churn, on a simulated clock and with no server."""

import gc
import sys
from collections import deque
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

import psutil
from kafka import TopicPartition

from tests.helpers import MIB, SECOND, at
from trainmon_processor.config import Config
from trainmon_processor.model.assignments import Assignment, Assignments
from trainmon_processor.runners.worker import requests as ask
from trainmon_processor.runners.worker.bundles import encode_bundles
from trainmon_processor.runners.worker.clock import Clock
from trainmon_processor.runners.worker.intake import Counts
from trainmon_processor.runners.worker.machine import Worker

NODES, TASK_SECONDS = 12, 60  # each task has two nodes
PODS_KEPT = 60  # by the watcher, after which the oldest expire


class Churn:
    """Drives a worker whose store is empty, takes every write, and keeps nothing."""

    def __init__(self):
        kafka, self._seconds, self._offsets = Config().kafka, 0, {}
        topics = kafka.samples_topic, kafka.parts_topic
        self._samples, self._parts = (TopicPartition(topic, 0) for topic in topics)
        self._worker = Worker(Config(), self._clock(), Counts())
        self._worker.assign({self._samples: None, self._parts: None}, 1, False)
        self._pods, self._assignments = deque(maxlen=PODS_KEPT), Assignments()
        self._empty_store = SimpleNamespace(latest=lambda _: [], points=lambda _: [])
        self._bundles, self.tasks, self.task_points = [], 0, 0

    def run(self, seconds):
        for _ in range(seconds // 2):
            self._seconds += 2
            if self._seconds % TASK_SECONDS == 2:
                self._start_tasks()
            self._worker.advance(self._clock(), self._assignments)
            if self._seconds % 10 == 6:
                self._receive(self._samples, list(map(self._tick, list(self._pods)[-NODES:])))
            self._receive(self._parts, self._bundles)
            self._bundles = []
            self._worker.tick([self._samples, self._parts])
            steps, answer = self._worker.checkpoint(), None
            with suppress(StopIteration):
                while True:
                    answer = self._answer(steps.send(answer))

    def _clock(self):
        return Clock(at(self._seconds), self._seconds)

    def _start_tasks(self):
        start = at(self._seconds)
        times = {"start": start, "end": start + TASK_SECONDS * SECOND, "feed": "watcher"}
        for node in range(NODES):
            task = f"t{self.tasks + node // 2}"
            self._pods.append(Assignment(task=task, pod=f"{task}-{node}", host=f"n{node}", **times))
        self._assignments, self.tasks = Assignments(self._pods), self.tasks + NODES // 2

    def _tick(self, pod):
        gpu = f"raw_gpu,host={pod.host},vendor=nvidia"
        lines = [f"{gpu},index={index} util_pct=90,power_watts=500" for index in range(2)]
        lines.append(f"raw_pod,host={pod.host},pod={pod.pod} cpu_seconds={self._seconds}")
        return "".join(f"{line} {at(self._seconds)}\n" for line in lines).encode()

    def _receive(self, partition, values):
        offsets = self._offsets.setdefault(partition, count())
        if records := [SimpleNamespace(value=value, offset=next(offsets)) for value in values]:
            self._worker.receive({partition: records})

    def _answer(self, request):
        match request:
            case ask.Read(query):
                return query(self._empty_store)
            case ask.SendParts(parts, calls):
                self._bundles += [record for _, record in encode_bundles(parts, calls)]
            case ask.Write(points):
                self.task_points += sum(map(len, points.tables("task")))
                return self._clock()
        return None


def memory_by_hour(hours):
    """The tasks so far, Python's live blocks, and resident MiB, at the end of each hour."""
    churn = Churn()
    for _ in range(hours):
        churn.run(3600)
        gc.collect()
        assert churn.task_points > 5 * churn.tasks, "the worker did not do its work"
        yield churn.tasks, sys.getallocatedblocks(), psutil.Process().memory_info().rss / MIB
