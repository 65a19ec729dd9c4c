"""Checkpoints: the metadata of a Kafka commit, from which a partition's next owner resumes."""

from typing import TypeVar

import msgspec
from kafka import TopicPartition
from kafka.structs import OffsetAndMetadata

from trainmon_agent.errors import TrainmonError


class _Checkpoint(msgspec.Struct, tag_field="format"):
    def commit(self, needed: int) -> OffsetAndMetadata:
        return OffsetAndMetadata(needed, msgspec.json.encode(self).decode(), -1)


class SamplesCheckpoint(_Checkpoint, tag="samples/1"):
    """How far a partition of the samples topic has been processed."""

    reached: int = 0  # the rollups of the records before this offset are stored
    forgotten_through: int = -1


class PartsCheckpoint(_Checkpoint, tag="parts/1"):
    """How far a partition of the parts topic has been processed."""

    newest_window: int = -1
    reached: int = 0  # the records before this offset have been read


class _Origin(msgspec.Struct):
    topic_id: str = ""


Kind = TypeVar("Kind", SamplesCheckpoint, PartsCheckpoint)


def checkpoint_of(
    key: TopicPartition, commit: OffsetAndMetadata | None, kind: type[Kind]
) -> Kind | None:
    """None for a new partition, or one whose offset an operator has reset."""
    if not commit or not commit.metadata:
        return None
    try:
        return msgspec.json.decode(commit.metadata, type=kind)
    except msgspec.DecodeError:
        raise TrainmonError(
            f"the group's commit on {key.topic}[{key.partition}] is another program's or a newer "
            "trainmon's; upgrade, or set another kafka.group"
        ) from None


def with_topic_id(commit: OffsetAndMetadata, topic_id: str) -> OffsetAndMetadata:
    """Add the topic's id. Kafka accepts a commit by topic name, even if the topic was recreated."""
    if not commit.metadata:  # an operator has reset it
        return commit
    checkpoint = msgspec.json.decode(commit.metadata) | {"topic_id": topic_id}
    return commit._replace(metadata=msgspec.json.encode(checkpoint).decode())


def is_of_another_topic(commit: OffsetAndMetadata, topic_id: str) -> bool:
    try:
        return msgspec.json.decode(commit.metadata, type=_Origin).topic_id not in ("", topic_id)
    except msgspec.DecodeError:  # `checkpoint_of` explains it
        return False
