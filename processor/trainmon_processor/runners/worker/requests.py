"""What the worker's state machine asks its driver to do."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from kafka import TopicPartition
from kafka.structs import OffsetAndMetadata

from trainmon_processor.rollup.parts import Part
from trainmon_processor.rollup.roll_call import RollCall
from trainmon_processor.rollup.tables import Rollups
from trainmon_processor.stores.base import StoreReader


class Read(NamedTuple):
    query: Callable[[StoreReader], object]  # The answer is its result.


class ReadParts(NamedTuple):
    partition: TopicPartition  # The answer is its parts from a window's time up to an offset.
    since: int
    before: int


class SendParts(NamedTuple):
    parts: Sequence[Part]
    calls: Sequence[RollCall]


class Write(NamedTuple):
    points: Rollups  # The answer is the clock as it stands once the store has them.


class Commit(NamedTuple):
    offsets: Mapping[TopicPartition, OffsetAndMetadata]


Request = Read | ReadParts | SendParts | Write | Commit
