"""Sends refused input to the dead-letter topic, and never waits for its delivery."""

import logging
import time
from collections import defaultdict
from contextlib import suppress
from functools import cache, partial
from itertools import islice

from kafka.errors import KafkaError

from trainmon_agent.errors import TrainmonError
from trainmon_agent.kafka.connection import new_producer
from trainmon_agent.kafka.settings import KafkaConfig
from trainmon_agent.problems import Problems
from trainmon_agent.wire.lineprotocol import portable
from trainmon_processor.runners.worker.clock import Every
from trainmon_processor.runners.worker.intake import Refusal

log = logging.getLogger(__name__)

LETTER_BYTES = 64 * 2**10  # the whole record stays in its own topic
LETTERS_PER_RECORD, RETRY_SECONDS = 10, 10


class DeadLetters:
    """Sending blocks while the topic is missing, so letters are then only counted for a while."""

    def __init__(self, config: KafkaConfig) -> None:
        self._topic = str(config.dead_letter_topic)
        self._producer = cache(partial(new_producer, config, "trainmon", max_block_ms=2000))
        self._problems, self._minutes = Problems(), Every(60)
        self._has_warned, self._retry_at, self.lost = False, 0.0, 0

    def post_all(self, refused: list[tuple[str, bytes | None, list[Refusal]]]) -> None:
        """Empties the list."""
        if self._minutes.is_due(time.monotonic()):
            self._problems.summarise()
            self._has_warned = False
        while refused:
            self._post(*refused.pop(0))

    def close(self) -> None:
        self._problems.summarise()
        if self._producer.cache_info().currsize:
            with suppress(KafkaError):
                self._producer().close(timeout=5)

    def _post(self, source: str, key: bytes | None, refusals: list[Refusal]) -> None:
        """One letter for each reason."""
        by_reason = defaultdict(list)
        for reason, text in refusals:
            by_reason[portable(reason)].append(text)
            if source != "store":  # which has named them itself
                self._problems.add(source, portable(reason))
        for reason, texts in islice(by_reason.items(), LETTERS_PER_RECORD):
            if time.monotonic() < self._retry_at:
                self.lost += 1
                continue
            headers = [("reason", reason.encode()), ("source", source.encode())]
            letter = b"\n".join(texts)[:LETTER_BYTES], key and key[:1024], headers
            try:
                self._producer().send(self._topic, *letter).add_errback(self._lose)
            except (KafkaError, TrainmonError) as error:
                self._retry_at = time.monotonic() + RETRY_SECONDS
                self._lose(error)

    def _lose(self, error: Exception) -> None:
        if not self._has_warned:
            log.warning("cannot send to %s (%s); refused input is only counted", self._topic, error)
        self._has_warned, self.lost = True, self.lost + 1
