"""Membership of the consumer group, around kafka-python's ways of stalling or skipping."""

import logging
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any

from isal import igzip
from kafka import ConsumerRebalanceListener, KafkaAdminClient, TopicPartition
from kafka.errors import KafkaError
from kafka.structs import MemberState, OffsetAndMetadata

from trainmon_agent.kafka.adapter import set_gzip_decoder
from trainmon_agent.kafka.connection import REQUEST_MS, connect, new_consumer
from trainmon_agent.kafka.settings import KafkaConfig
from trainmon_processor.model.checkpoints import is_of_another_topic, with_topic_id

log = logging.getLogger(__name__)

JOIN_SECONDS, SYNC_SECONDS = 90, 5  # after which each step of a rebalance counts as stalled
POLL_BYTES = 8 * 2**20


class Group(ConsumerRebalanceListener):  # type: ignore[misc]
    """This worker's membership. A rebalance drops all state, which is rebuilt from the commits."""

    def __init__(self, config: KafkaConfig) -> None:
        self._topics = [str(config.samples_topic), str(config.parts_topic)]
        self._admin = cache(partial(connect, KafkaAdminClient, config))
        self._topic_ids: dict[str, str] = {}  # as of the last `rewind`
        # Each agent's record is a gzip stream of its own, so a quicker decoder pays.
        set_gzip_decoder(igzip.decompress)
        self._consumer = new_consumer(
            config,
            group_id=config.group,
            session_timeout_ms=round(config.session_timeout * 1000),
            heartbeat_interval_ms=min(2000, round(config.session_timeout * 250)),
            # Each batch has a fixed cost, so the brokers gather a trickle for a moment.
            fetch_min_bytes=2**19,
            fetch_max_wait_ms=200,
        )
        self.disturbed = True  # what the worker holds no longer counts
        self.lag: int | None = None  # records not read, as of the last `caught_up`
        self._ends: dict[TopicPartition, int] = {}
        self._most_records, self._member, self._generation = 1000, "", -1
        self._stalls_at = time.monotonic() + JOIN_SECONDS
        self._consumer.subscribe(self._topics, listener=self)

    # These two run on the client's I/O thread, where little else is allowed.
    def on_partitions_revoked(self, revoked: object) -> None:
        self.disturbed = True

    def on_partitions_assigned(self, assigned: list[TopicPartition]) -> None:
        self.disturbed = True
        self._consumer.pause(*assigned)

    def is_stable(self) -> bool:
        return bool(self._consumer.group_metadata().state == MemberState.STABLE)

    def was_evicted(self) -> bool:
        """Whether it has had to join as a new member since this was last asked."""
        before, self._member = self._member, str(self._consumer.group_metadata().member_id)
        return before != self._member

    def poll(self) -> dict[TopicPartition, list[Any]]:
        """About `POLL_BYTES` of records at most, be they single lines or whole ticks."""
        # A join that completes between two polls is thrown away, so those of a rebalance are long.
        timeout_ms = 3000 if self._is_rebalancing() else 200
        batches = dict(self._consumer.poll(timeout_ms, max_records=self._most_records))
        newest = [own[-1].value or b"" for p, own in batches.items() if p.topic == self._topics[0]]
        if newest:
            self._most_records = POLL_BYTES // max(300, sum(map(len, newest)) // len(newest)) + 1
        return batches

    def rewind(self) -> dict[TopicPartition, OffsetAndMetadata | None]:
        """Go back to each partition's commit, and return those."""
        # Cleared first: a rebalance while we wait for the brokers must not go unnoticed.
        self.disturbed = False
        self._topic_ids, commits = self._ask_topic_ids(), {}
        for partition in sorted(self._consumer.assignment()):
            commit = self._consumer.committed(partition, metadata=True, timeout_ms=REQUEST_MS)
            if commit and not is_of_another_topic(commit, self._topic_ids.get(partition.topic, "")):
                self._consumer.seek(partition, commit.offset)
            else:  # A partition that comes back keeps its old position unless told otherwise.
                self._consumer.seek_to_beginning(partition)
                commit = None
            commits[partition] = commit
        self._ends, self.lag = {}, None
        self._consumer.resume(*commits)
        return commits

    def replaced_topics(self) -> list[str]:
        """The topics recreated since the last `rewind`. The consumer would keep its old offsets."""
        ids = self._ask_topic_ids()
        return [topic for topic, old in self._topic_ids.items() if ids.get(topic, old) != old]

    def set_paused(self, paused: bool) -> None:
        """Apply or release back-pressure. A paused consumer stays in the group."""
        if paused != bool(self._consumer.paused()):
            switch = self._consumer.pause if paused else self._consumer.resume
            switch(*self._consumer.assignment())

    def caught_up(self) -> set[TopicPartition]:
        """The partitions with nothing left to read. Asks the brokers, so an outage is no idling."""
        partitions = list(self._consumer.assignment())
        ends = self._consumer.end_offsets(partitions, timeout_ms=REQUEST_MS) if partitions else {}
        previous, self._ends = self._ends, ends
        at = {p: self._consumer.position(p, timeout_ms=REQUEST_MS) or 0 for p in partitions}
        self.lag = sum(max(0, ends[p] - at[p]) for p in partitions)
        # Under steady traffic there is always a newer record, so compare with the last check.
        return {p for p in partitions if at[p] >= previous.get(p, ends[p])}

    def commit(self, offsets: Mapping[TopicPartition, OffsetAndMetadata]) -> None:
        ids = self._topic_ids
        stamped = {p: with_topic_id(commit, ids.get(p.topic, "")) for p, commit in offsets.items()}
        self._consumer.commit(stamped, timeout_ms=REQUEST_MS)

    def close(self) -> None:
        with suppress(KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=3000)
            if self._admin.cache_info().currsize:
                self._admin().close()

    def _is_rebalancing(self) -> bool:
        """A leader that rejoins for new partitions never finishes if a poll ends in between."""
        now, generation = time.monotonic(), self._consumer.group_metadata().generation_id
        if is_stable := self.is_stable():
            self._stalls_at = now + JOIN_SECONDS
        elif generation != self._generation:  # It has joined, or must begin again with -1.
            self._stalls_at = now + (SYNC_SECONDS if generation > 0 else JOIN_SECONDS)
        elif now > self._stalls_at:
            log.warning("still not a member of the consumer group; joining afresh")
            self.disturbed, self._stalls_at = True, now + JOIN_SECONDS
            self._consumer.unsubscribe()
            self._consumer.subscribe(self._topics, listener=self)
        self._generation = generation
        return not is_stable

    def _ask_topic_ids(self) -> dict[str, str]:
        """Brokers before 2.8 have none."""
        topics = self._admin().describe_topics(self._topics)
        return {topic["name"]: str(topic["topic_id"]) for topic in topics if topic.get("topic_id")}
