"""The topic that carries parts from the node stage to the task stage."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

from kafka import TopicPartition
from kafka.errors import KafkaError

from trainmon_agent.kafka.connection import DELIVERY_SECONDS, METADATA_MS, new_producer
from trainmon_agent.kafka.settings import KafkaConfig
from trainmon_agent.kafka.topics import MILLISECOND, TopicLog
from trainmon_processor.rollup.parts import Part
from trainmon_processor.rollup.roll_call import RollCall
from trainmon_processor.runners.worker.bundles import decode_bundle, encode_bundles


class PartsTopic:
    """Sends parts, and reads a partition's parts again. Its methods raise KafkaError."""

    def __init__(self, config: KafkaConfig) -> None:
        self._config, self._topic = config, str(config.parts_topic)
        # The usual gzip would cost more than making the parts.
        options = {"compression_type": "lz4", "linger_ms": 5, "metadata_max_age_ms": METADATA_MS}
        self._producer = cache(partial(new_producer, config, "trainmon", **options))

    def count_partitions(self) -> int:
        return len(self._producer().partitions_for(self._topic))

    def send(self, parts: Sequence[Part], calls: Sequence[RollCall]) -> None:
        """Returns once the brokers hold them all."""
        # A stamp is never before its windows, so that `read_again` can seek by time. It is not a
        # window's own time, or retention would take a backlog's parts at once.
        stamp = max([time.time_ns(), *(part.window for part in parts)]) // MILLISECOND
        records = encode_bundles(parts, calls, self.count_partitions())
        send = partial(self._producer().send, self._topic, timestamp_ms=stamp)
        try:
            for delivery in [send(record, partition=number) for number, record in records]:
                delivery.get(DELIVERY_SECONDS + 5)  # flush() would not say that one failed
        except KafkaError:
            self.close()
            raise

    def read_again(self, partition: TopicPartition, window: int, before: int) -> Iterator[Part]:
        """The partition's parts up to the offset `before`, from that window's time on."""
        for record in TopicLog(self._config, self._topic).records(window, {partition: before}):
            with suppress(ValueError):  # named when first read
                yield from decode_bundle(record).parts

    def close(self) -> None:
        # A producer with records in flight refuses to close, and is used on.
        with suppress(KafkaError):
            if self._producer.cache_info().currsize:
                self._producer().close(timeout=0)
            self._producer.cache_clear()
