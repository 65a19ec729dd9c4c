"""The compacted topic that carries assignments from watchers to every worker.

All goes to partition 0, so that a feed's watermark follows the pods that it vouches for.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import msgspec
from kafka import TopicPartition
from kafka.errors import KafkaError, KafkaTimeoutError

from trainmon_agent.kafka.connection import DELIVERY_SECONDS, REQUEST_MS, new_consumer, new_producer
from trainmon_agent.kafka.settings import KafkaConfig
from trainmon_agent.problems import Problems
from trainmon_agent.times import SECOND
from trainmon_processor.config import Config
from trainmon_processor.model.assignments import Assignment, Assignments, HostKey, PodKey, Pods
from trainmon_processor.model.listing import Listing
from trainmon_processor.model.tagged import decode_tagged

_EXPIRE_EVERY_SECONDS = 600
_FIRST_CHANCE_SECONDS = 15  # for a watcher that waited for Kafka, just as this reader did


class Key(msgspec.Struct, frozen=True):
    """The key of a record: one pod of a feed, or that feed's watermark."""

    cluster: str
    feed: str
    pod: PodKey | None = None  # None for the feed's watermark

    @property
    def name(self) -> str:
        return f"{self.cluster}/{self.feed}" if self.cluster else self.feed

    def tags(self) -> dict[str, str]:
        return {"feed": self.feed} | ({"cluster": self.cluster} if self.cluster else {})


class NodeKey(Key, frozen=True):
    """The key of one node of a feed. Other keys keep their bytes, by which Kafka compacts."""

    node: str = ""


class NodeMessage(msgspec.Struct, tag_field="format", tag="listing/1"):
    listing: Listing


class PodMessage(msgspec.Struct, tag_field="format", tag="pod/1"):
    records: tuple[Assignment, ...]


class Watermark(msgspec.Struct, tag_field="format", tag="feed/1", omit_defaults=True):
    """A feed's promise that it has published all assignments up to `complete_until`."""

    complete_until: int
    retention: int
    problem: str = ""  # what the watcher cannot see, for `status`


Message = PodMessage | NodeMessage | Watermark


def decode_record(key: bytes | None, value: bytes | None) -> tuple[Key, Message | None]:
    """Raises ValueError or LaterFormat."""
    place = "a record of the assignments topic"
    message = decode_tagged(place, value, Message) if value else None
    own = decode_tagged(place, key or b"", NodeKey)
    return own if own.node else Key(own.cluster, own.feed, own.pod), message


class TopicWriter:
    """Publishes one feed's pods and watermark."""

    def __init__(
        self,
        config: KafkaConfig,
        cluster: str,
        feed: str,
        nodes: Mapping[str, Listing] | None = None,
    ) -> None:
        """`nodes` are those that the topic already has."""
        self._nodes = nodes or {}
        self._topic = str(config.assignments_topic)
        self._feed = Key(cluster, feed)
        self._producer = new_producer(config, "trainmon-watch", linger_ms=5, batch_size=2**18)

    def publish(self, changes: Pods, watermark: Watermark) -> None:
        """Raises KafkaError; the watermark goes out only once the brokers hold the pods."""
        self._send(
            {
                msgspec.structs.replace(self._feed, pod=pod): PodMessage(records)
                if records
                else None
                for pod, records in changes.items()
            }
        )
        self._send({self._feed: watermark})

    def publish_nodes(self, nodes: Mapping[str, Listing]) -> None:
        """Send what differs from the last call. Raises KafkaError."""
        cluster, feed = self._feed.cluster, self._feed.feed
        self._send(
            {
                NodeKey(cluster, feed, node=host): NodeMessage(nodes[host])
                if host in nodes
                else None
                for host in ({*nodes, *self._nodes} if nodes is not self._nodes else ())
                if nodes.get(host) != self._nodes.get(host)
            }
        )
        self._nodes = nodes

    def close(self) -> None:
        with suppress(KafkaError):
            self._producer.close(timeout=1)

    def _send(self, messages: Mapping[Key, Message | None]) -> None:
        deliveries = [
            self._producer.send(
                self._topic,
                key=msgspec.json.encode(key),
                value=value and msgspec.json.encode(value),
                partition=0,
            )
            for key, value in messages.items()
        ]
        for delivery in deliveries:
            delivery.get(DELIVERY_SECONDS + 5)


class TopicFeed:
    """A `Feed` from the topic.

    It reads the whole topic first, and raises KafkaError if it cannot.
    """

    def __init__(self, config: Config) -> None:
        self._wait = config.feed_wait
        self._partition = TopicPartition(str(config.kafka.assignments_topic), 0)
        self._problems = Problems()
        self._assignments = Assignments()
        self._expired_at = 0.0
        self._listings: dict[NodeKey, Listing] = {}
        self._has_new_listings = False
        self.watermarks: dict[Key, Watermark] = {}
        self._silence: dict[Key, float] = {}  # seconds of listening since its watermark last moved
        self._consumer = new_consumer(config.kafka, max_poll_records=10_000)
        try:
            self._consumer.assign([self._partition])
            end = self._consumer.end_offsets([self._partition], REQUEST_MS)[self._partition]
            changes: dict[PodKey, tuple[Assignment, ...]] = {}
            heard = time.monotonic()
            while (position := self._position()) < end:
                changes.update(self._read(500))
                heard = heard if self._position() == position else time.monotonic()
                if time.monotonic() - heard > REQUEST_MS / 1000:
                    raise KafkaTimeoutError(f"no answer when reading {self._partition.topic}")
        except BaseException:
            self.close()
            raise
        self._assignments = self._assignments.updated(changes)
        self._silence = {
            feed: min(
                (time.time_ns() - watermark.complete_until) / SECOND,
                self._wait - _FIRST_CHANCE_SECONDS,
            )
            for feed, watermark in self.live_watermarks().items()
        }

    def current(self) -> Assignments:
        changes = dict(self._read(0))
        if time.monotonic() - self._expired_at > _EXPIRE_EVERY_SECONDS:
            self._expired_at = time.monotonic()
            self._problems.summarise("record")
            changes = dict(self._left_by_dead_feeds()) | changes
        # A feed that is down is not waited for.
        complete = self._by_cluster(f for f, quiet in self._silence.items() if quiet < self._wait)
        if changes or complete != self._assignments.complete_until:
            self._assignments = self._assignments.updated(changes, complete)
        if self._has_new_listings:
            self._has_new_listings = False
            # A node that has moved to another scheduler is not off.
            listings = sorted(self._listings.items(), key=lambda item: not item[1].is_off)
            nodes = {HostKey(key.cluster, key.node): listing for key, listing in listings}
            self._assignments = self._assignments.with_nodes(nodes)
        return self._assignments

    def note_listening(self, seconds: float) -> None:
        """Count time in which Kafka was reachable. Only that counts as a watcher's silence."""
        self._silence = {feed: quiet + seconds for feed, quiet in self._silence.items()}

    def live_watermarks(self) -> dict[Key, Watermark]:
        """Those of the feeds that have not gone for good."""
        now = time.time_ns()
        return {f: m for f, m in self.watermarks.items() if now - m.complete_until <= m.retention}

    def complete_until(self) -> dict[str, int]:
        """By cluster, counting the feeds that are down and so not waited for."""
        return self._by_cluster(self.live_watermarks())

    def published_by(self, feed: Key) -> Assignments:
        own = feed.cluster, feed.feed
        nodes = {
            HostKey(key.cluster, key.node): listing
            for key, listing in self._listings.items()
            if (key.cluster, key.feed) == own
        }
        records = (record for record in self._assignments if (record.cluster, record.feed) == own)
        return Assignments(records).with_nodes(nodes)

    def close(self) -> None:
        with suppress(KafkaError):
            self._consumer.close(timeout_ms=1000)

    def _by_cluster(self, feeds: Iterable[Key]) -> dict[str, int]:
        """A cluster can have several feeds, and is as complete as the slowest."""
        complete: dict[str, int] = {}
        for feed in feeds:
            until = self.watermarks[feed].complete_until
            complete[feed.cluster] = min(until, complete.get(feed.cluster, until))
        return complete

    def _position(self) -> int:
        return int(self._consumer.position(self._partition, REQUEST_MS) or 0)

    def _read(self, timeout_ms: int) -> Iterator[tuple[PodKey, tuple[Assignment, ...]]]:
        for record in self._consumer.poll(timeout_ms=timeout_ms).get(self._partition, ()):
            try:
                key, value = decode_record(record.key, record.value)
            except ValueError as error:
                self._problems.add(f"{self._partition.topic} offset {record.offset}", error)
                continue
            if isinstance(key, NodeKey):
                self._has_new_listings = True
                self._listings.pop(key, None)
                if isinstance(value, NodeMessage):
                    self._listings[key] = value.listing
            elif isinstance(value, Watermark):
                if value != self.watermarks.get(key):
                    self._silence[key] = 0
                self.watermarks[key] = value
            elif key.pod:
                yield key.pod, value.records if isinstance(value, PodMessage) else ()

    def _left_by_dead_feeds(self) -> Iterator[tuple[PodKey, tuple[Assignment, ...]]]:
        """A watcher expires its own pods. One that has gone for good cannot."""
        dead = {
            (feed.cluster, feed.feed)
            for feed in self.watermarks.keys() - self.live_watermarks().keys()
        }
        for pod, records in self._assignments.pods.items() if dead else ():
            if (records[0].cluster, records[0].feed) in dead:
                yield pod, ()
