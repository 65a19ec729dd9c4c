"""Reads the stored nodes."""

import logging
from collections.abc import Mapping, Sequence

from trainmon_processor.model.assignments import HostKey
from trainmon_processor.model.finding import Finding
from trainmon_processor.model.nodes import RECORD, RETIREMENT, SEEN, Node, Retirement, newest_state
from trainmon_processor.query.findings import read_findings
from trainmon_processor.stores.base import StoreError, StoreReader, StoreUnavailable
from trainmon_processor.stores.selection import Query

log = logging.getLogger(__name__)


def read_nodes(store: StoreReader, tags: Mapping[str, Sequence[str]]) -> dict[HostKey, Node]:
    """The newest state of each node that has these tags, retired ones too."""
    return newest_state(*(store.latest(Query(name, tags)) for name in (RECORD, SEEN, RETIREMENT)))


def nodes_to_resume(store: StoreReader, hosts: Sequence[str] = ()) -> list[Node]:
    """These nodes or all, or none if the login may only write. Raises StoreUnavailable."""
    try:
        return list(read_nodes(store, {"host": hosts} if hosts else {}).values())
    except StoreUnavailable:
        raise
    except StoreError as error:
        log.warning("nodes that are silent now will not be noticed: %s", error)
        return []


def read_retirements(store: StoreReader) -> list[Retirement]:
    """Each node's last, or none if they cannot be read now."""
    try:
        return list(map(Retirement.from_point, store.latest(Query(RETIREMENT))))
    except StoreError:
        return []


def read_news(store: StoreReader) -> tuple[list[Finding], list[Retirement]] | None:
    """The open findings and each node's last retirement, or None if they cannot be read now."""
    try:
        # `trainmon retire` closes findings too, so those are read first.
        return read_findings(store, {}, only_open=True), read_retirements(store)
    except StoreError:
        return None
