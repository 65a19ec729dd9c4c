"""Creates topics and reads their partitions, for the worker, the watcher and `status`."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, TopicPartition
from kafka.errors import (
    KafkaError,
    KafkaTimeoutError,
    RetriableError,
    TopicAlreadyExistsError,
)

from trainmon_agent.errors import TrainmonError
from trainmon_agent.kafka.connection import REQUEST_MS, connect, new_reader
from trainmon_agent.kafka.settings import KafkaConfig

log = logging.getLogger(__name__)

MILLISECOND = 1_000_000
REPLICAS = 3
# Only segments that have been rolled are compacted, and a feed's watermark is rewritten at every
# poll.
COMPACTED = {"num_partitions": 1, "configs": {"cleanup.policy": "compact", "segment.ms": "3600000"}}


def partitions_of(consumer: Any, topic: str) -> list[TopicPartition]:
    numbers = consumer.partitions_for_topic(str(topic))
    if not numbers:
        raise TrainmonError(f"the topic {topic} does not exist; `trainmon process` creates it")
    return [TopicPartition(str(topic), number) for number in sorted(numbers)]


class TopicLog(NamedTuple):
    """Reads a topic again by its records' times, outside any group. Raises KafkaError."""

    config: KafkaConfig
    topic: str

    def records(self, since: int, ends: Mapping[TopicPartition, int] = {}) -> Iterator[bytes]:
        """The values from that time on, up to these offsets or else each partition's end."""
        with closing(new_reader(self.config)) as reader:
            ends = ends or reader.end_offsets(partitions_of(reader, self.topic), REQUEST_MS)
            for partition, first in _first_records(reader, ends, since).items():
                reader.assign([partition])
                reader.seek(partition, first.offset)
                while (position := reader.position(partition, REQUEST_MS) or 0) < ends[partition]:
                    records = reader.poll(timeout_ms=REQUEST_MS).get(partition, [])
                    yield from (own.value or b"" for own in records if own.offset < ends[partition])
                    if not records and reader.position(partition, REQUEST_MS) in (None, position):
                        raise KafkaTimeoutError(f"no answer when reading {self.topic}")

    def cut_at(self, since: int) -> int:
        """The time up to which retention has removed records, if that is after `since`, or 0."""
        with closing(new_reader(self.config)) as reader:
            oldest = reader.beginning_offsets(partitions_of(reader, self.topic), REQUEST_MS)
            found = _first_records(reader, oldest, since)
        cut = [own.timestamp for p, own in found.items() if own.offset <= oldest[p] > 0]
        return int(max(cut, default=0)) * MILLISECOND


def _first_records(reader: Any, partitions: Iterable[Any], since: int) -> dict[Any, Any]:
    times = dict.fromkeys(partitions, max(0, since) // MILLISECOND)
    return {p: own for p, own in reader.offsets_for_times(times, REQUEST_MS).items() if own}


def ensure_topics(config: KafkaConfig, layouts: Mapping[str, Mapping[str, object]]) -> None:
    """Raises KafkaError if trying again may help, and TrainmonError if not."""
    with connect(KafkaAdminClient, config) as admin:
        for topic in sorted(layouts.keys() - set(admin.list_topics())):
            if not config.create_topics:
                raise TrainmonError(f"the topic {topic} does not exist, and create_topics is off")
            replicas = config.replication_factor or _usual_replicas(admin)
            layout = {**layouts[topic], "replication_factor": replicas}
            try:
                admin.create_topics({str(topic): layout}, wait_for_metadata=True)
                log.info("created the topic %s", topic)
            except TopicAlreadyExistsError:
                pass  # another process was quicker
            except RetriableError:
                raise
            except KafkaError as error:
                raise TrainmonError(f"cannot create the topic {topic}: {error}") from None


def _usual_replicas(admin: Any) -> int:
    """The brokers' own default is one, with which a dead broker stops the pipeline."""
    return min(REPLICAS, len(admin.describe_cluster()["brokers"]))
