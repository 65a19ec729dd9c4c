"""Kafka, its consumer group and a store, in memory, around real workers and a real healer."""

from contextlib import suppress
from types import SimpleNamespace

from kafka import TopicPartition

from tests.helpers import SECOND, by_identity
from trainmon_processor.model.assignments import Assignments
from trainmon_processor.runners.healing.healer import Healer
from trainmon_processor.runners.progress import unseen
from trainmon_processor.runners.worker import requests as ask
from trainmon_processor.runners.worker.bundles import decode_bundle, encode_bundles
from trainmon_processor.runners.worker.clock import Clock
from trainmon_processor.runners.worker.intake import Counts
from trainmon_processor.runners.worker.machine import Worker
from trainmon_processor.stores.base import StoreUnavailable
from trainmon_processor.stores.selection import Query

PARTITIONS = 2


class CommitRefused(Exception):
    pass


class DownStore:
    def __getattr__(self, _method):
        raise StoreUnavailable("down")


class World:
    def __init__(self, config, store, now):
        self.config, self.store, self.now = config, store, now
        self.assignments = Assignments()
        topics = config.kafka.samples_topic, config.kafka.parts_topic
        self.logs = {TopicPartition(topic, n): [] for topic in topics for n in range(PARTITIONS)}
        self.commits, self.members, self.generation = {}, [], 0
        self.store_is_down = False
        self.healer = Healer(config, store, self, unseen)

    def append(self, topic, partition, value):
        log = self.logs[TopicPartition(topic, partition)]
        place = {"topic": topic, "partition": partition, "offset": len(log), "key": None}
        log.append(SimpleNamespace(value=value, **place))

    def start_worker(self):
        return Process(self)

    def rebalance(self, joining=None, leaving=None):
        self.members = [member for member in self.members if member not in (joining, leaving)]
        self.members += [joining] if joining else []
        self.generation += 1

    def cut_at(self, _since):
        return 0

    def records(self, _since):
        topic = self.config.kafka.samples_topic
        return (r.value for key, log in self.logs.items() if key.topic == topic for r in log)

    def rollups(self):
        names = "task", "pod", "node", "gpu"
        return by_identity(point for name in names for point in self.store.points(Query(name)))


class Process:
    """Drives one worker as the real driver does, and can stop between any two of its requests."""

    def __init__(self, world):
        self.world, self.counts = world, Counts()
        self._skew = 1000 * world.generation
        self.worker = Worker(world.config, self.clock(), self.counts)
        self._generation, self._positions = -1, {}
        self._steps = self._request = None
        self._was_evicted = True
        world.rebalance(joining=self)

    def clock(self):
        # No two machines' clocks agree to the nanosecond.
        wall = self.world.now + self._skew
        return Clock(wall, self.world.now / SECOND)

    def step(self, records=1000, requests=1000):
        """Read up to so many records of each partition, and stop before that many-th request."""
        if self._steps is None:
            self._poll(records)
            self._steps, self._request = self.worker.checkpoint(), None
        self._perform(requests)

    def stop(self):
        self._perform(1000)
        for steps in (self.worker.stop(), self.worker.leave()):
            self._steps, self._request = steps, None
            self._perform(1000)
        self.world.rebalance(leaving=self)

    def _poll(self, most):
        world, worker = self.world, self.worker
        worker.advance(self.clock(), world.assignments)
        if self not in world.members:
            self._was_evicted = True
            world.rebalance(joining=self)
        if self._generation != world.generation:
            worker.revoke()
            place, size = world.members.index(self), len(world.members)
            keys = [key for n, key in enumerate(world.logs) if n % size == place]
            commits = {key: world.commits.get(key) for key in keys}
            self._positions = {key: own.offset if own else 0 for key, own in commits.items()}
            worker.assign(commits, PARTITIONS, self._was_evicted)
            self._generation, self._was_evicted = world.generation, False
            return
        batches = {
            key: world.logs[key][position : position + most]
            for key, position in self._positions.items()
            if position < len(world.logs[key]) and not worker.store_failures
        }
        worker.receive(batches)
        for key, batch in batches.items():
            self._positions[key] += len(batch)
        worker.tick([key for key, at in self._positions.items() if at == len(world.logs[key])])

    def _perform(self, most):
        if self._steps is None:
            return
        try:
            with suppress(StopIteration):
                self._request = self._request if self._request is not None else next(self._steps)
                for _ in range(most):
                    self._request = self._steps.send(self._answer(self._request))
                return
        except StoreUnavailable:
            self.worker.store_failed()
        except CommitRefused:
            self._generation = -1
        self._steps = None

    def _answer(self, request):
        world = self.world
        match request:
            case ask.Read(query):
                return query(DownStore() if world.store_is_down else world.store)
            case ask.ReadParts(partition, _, before):
                records = world.logs[partition][:before]
                return [part for record in records for part in decode_bundle(record.value).parts]
            case ask.SendParts(parts, calls):
                for partition, record in encode_bundles(parts, calls, PARTITIONS):
                    world.append(world.config.kafka.parts_topic, partition, record)
            case ask.Write(points):
                (DownStore() if world.store_is_down else world.store).write(points)
                return self.clock()
            case ask.Commit(offsets):
                if self._generation != world.generation:
                    raise CommitRefused
                world.commits |= offsets
        return None
