"""Which pod held which devices, and when."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from trainmon_agent.times import LAST_INSTANT
from trainmon_agent.wire.catalogue import GPU, JOB_PROGRESS, MIG, NIC, POD, Measurement
from trainmon_processor.model.listing import Listing

Span = tuple[int, int]  # from the first instant up to, not including, the second
_INSTANCE = "/gi"
UNPLACED = "?"  # begins the instance of a slice of which only the card is known
_PROFILE = re.compile(r"([1-8])g[._-]?(\d{1,4})gb", re.IGNORECASE)


def slice_name(card: str, instance: str) -> str:
    return f"{card}{_INSTANCE}{instance}" if instance else card


def card_and_instance(name: str) -> tuple[str, str]:
    """Split a name in `gpus`, such as `3/gi5`. A whole card's instance is empty."""
    card, _, instance = name.partition(_INSTANCE)
    return card, instance


def is_slice(name: str) -> bool:
    return _INSTANCE in name or name.startswith("MIG-")


def profile_in(text: str) -> str:
    """The MIG profile in the name of a resource, such as `1g.10gb`, or else an empty string."""
    match = _PROFILE.search(text)
    return f"{match[1]}g.{match[2]}gb" if match else ""


class TaskKey(NamedTuple):
    """Identifies one run of a task."""

    cluster: str
    task: str
    run: str

    def tags(self) -> dict[str, str]:
        return {name: value for name, value in self._asdict().items() if value}

    @classmethod
    def from_tags(cls, tags: Mapping[str, str]) -> "TaskKey":
        return cls(*(tags.get(name, "") for name in cls._fields))


class HostKey(NamedTuple):
    """Identifies a node."""

    cluster: str
    host: str

    def tags(self) -> dict[str, str]:
        return {name: value for name, value in self._asdict().items() if value}

    @classmethod
    def from_tags(cls, tags: Mapping[str, str]) -> "HostKey":
        return cls(tags.get("cluster", ""), tags.get("host", ""))


class PodKey(NamedTuple):
    """Identifies a task's pod on one node. A Slurm job has one pod on each of its nodes."""

    task: TaskKey
    pod: str
    host: str

    @property
    def host_key(self) -> HostKey:
        return HostKey(self.task.cluster, self.host)

    def tags(self) -> dict[str, str]:
        return {**self.task.tags(), "pod": self.pod, "host": self.host}

    @classmethod
    def from_tags(cls, tags: Mapping[str, str]) -> "PodKey":
        return cls(TaskKey.from_tags(tags), tags.get("pod", ""), tags.get("host", ""))


# The fields of an assignment on which no rollup depends.
_DESCRIPTIONS = frozenset(
    ("feed", "array_id", "user", "queue", "account", "name", "role", "rank", "state", "reason")
) | {"cpus", "memory_bytes", "time_limit_seconds", "labels"}


class Assignment(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, cache_hash=True):
    """A task's share of one node for a span of time. A pod can have several in a row."""

    task: str
    pod: str
    host: str
    start: int
    end: int | None = None
    # Cards by index, UUID or `minor:N`, and slices as `MIG-UUID` or `CARD/giN`. None is all.
    gpus: tuple[str, ...] | None = None
    gpus_unknown: bool = False  # it holds `gpu_count` GPUs, and only the node knows which
    gpus_presumed: bool = False  # `gpus` comes from Slurm's index, which the node may correct
    gpu_count: int | None = None
    gpu_share: float | None = None  # the fraction of each of its cards that it asked for
    # Each of its MIG slices as `PROFILE` or `CARD/PROFILE`, in case the node cannot name it.
    mig_slices: tuple[str, ...] = ()
    gres_map: tuple[str, ...] = ()  # the GPU at each of Slurm's indices, if not that index
    nics: tuple[str, ...] | None = None
    uid: str = ""
    aliases: tuple[str, ...] = ()  # further ids by which the node may know it
    feed: str = ""  # the watcher that owns it
    array_id: str = ""
    cluster: str = ""
    run: str = ""
    user: str = ""
    queue: str = ""
    account: str = ""
    name: str = ""
    role: str = ""
    rank: str = ""
    state: str = ""
    reason: str = ""  # why Kubernetes ended it, such as `OOMKilled`
    # What else it held on this node, where that is known.
    cpus: float | None = None
    memory_bytes: int | None = None
    time_limit_seconds: int | None = None
    labels: tuple[str, ...] = ()  # each as `KEY=VALUE`
    # Only `trainmon run -- COMMAND` knows the rest.
    job_start: int | None = None  # when its Slurm job began, which can be long before `start`
    copies: int | None = None  # Slurm's tasks on this node, between which `cpus` is divided
    copies_unheard: int = 0  # tasks of its Slurm step that have sent nothing, on any node
    gpus_unread: bool = False  # it may hold GPUs, but the node's could never be listed
    signal: str = ""  # the one that ended the command, such as `SIGTERM`
    driver: str = ""  # the version of the accelerators' driver
    cpu_model: str = ""
    gpus_shared: bool = False  # someone else had processes on its cards
    own_gpu_mem_peak_bytes: int | None = None  # the most that its own processes had on one card

    @property
    def task_key(self) -> TaskKey:
        return TaskKey(self.cluster, self.task, self.run)

    @property
    def pod_key(self) -> PodKey:
        return PodKey(self.task_key, self.pod, self.host)

    @property
    def holding(self) -> tuple[object, ...]:
        """What it holds and for whom, to compare with another record whatever their times."""
        ignored = _DESCRIPTIONS | {"start", "end"}
        return tuple(getattr(self, name) for name in self.__struct_fields__ if name not in ignored)

    @property
    def node_ids(self) -> tuple[str, ...]:
        return self.uid or self.pod, *self.aliases

    def covers(self, time: int) -> bool:
        return self.start <= time and (self.end is None or time < self.end)

    def within(self, start: int, end: int = LAST_INSTANT) -> Span | None:
        """The part of that span during which this record applies, if any."""
        span = max(start, self.start), end if self.end is None else min(end, self.end)
        return span if span[0] < span[1] else None

    def holds(self, kind: Measurement, tags: Mapping[str, str]) -> bool:
        """Whether it holds the device with these tags.

        Holding a MIG slice counts as holding its card.
        """
        if kind is GPU:
            card = tags["index"], tags.get("uuid")
            return self.holds_whole(tags) or any(
                card_and_instance(n)[0] in card for n in self.gpus or () if _INSTANCE in n
            )
        if kind is MIG:
            return slice_name(tags["index"], tags["instance"]) in (self.gpus or ())
        if kind is NIC:
            if self.nics is not None:
                return tags["device"] in self.nics
            # A port on an Ascend chip carries that chip's traffic alone.
            chip = tags.get("npu_index")
            return not chip or self.holds(GPU, {"index": chip})
        return kind in (POD, JOB_PROGRESS) and tags["pod"] in self.node_ids

    def holds_whole(self, card: Mapping[str, str]) -> bool:
        return self.gpus is None or card["index"] in self.gpus or card.get("uuid") in self.gpus


Pods = Mapping[PodKey, tuple[Assignment, ...]]  # each with its records, in order of start
# Sorted by end, the latest first, so that a look-up can stop before the old records.
_Index = dict[Hashable, list[Assignment]]


class Assignments:
    """An immutable set of assignments, indexed by host and by task.

    Of two records of a pod with the same start, the one given later wins.
    """

    def __init__(self, records: Iterable[Assignment] = ()) -> None:
        by_start: dict[PodKey, dict[int, Assignment]] = defaultdict(dict)
        for record in records:
            by_start[record.pod_key][record.start] = record
        self.pods: Pods = {}
        # Each cluster's watermark: the scheduler's feed has sent all assignments up to this time.
        self.complete_until: Mapping[str, int] = {}
        self.nodes: Mapping[HostKey, Listing] = {}  # those that schedulers list, with pods or not
        self._by_host: _Index = {}
        self._by_task: _Index = {}
        self._apply({pod: tuple(own[s] for s in sorted(own)) for pod, own in by_start.items()})

    def updated(
        self, changes: Pods, complete_until: Mapping[str, int] | None = None
    ) -> "Assignments":
        """A copy in which these pods are replaced. One with no records is removed."""
        new = Assignments()
        new.pods, new._by_host, new._by_task = self.pods, self._by_host, self._by_task
        new.complete_until, new.nodes = complete_until or {}, self.nodes
        if changes:
            new._apply(changes)
        return new

    def with_nodes(self, nodes: Mapping[HostKey, Listing]) -> "Assignments":
        """A copy that lists these nodes."""
        new = self.updated({}, self.complete_until)
        new.nodes = nodes
        return new

    def __iter__(self) -> Iterator[Assignment]:
        return (record for records in self.pods.values() for record in records)

    def __len__(self) -> int:
        return sum(map(len, self.pods.values()))

    def are_complete(self, cluster: str, time: int) -> bool:
        return time <= self.complete_until.get(cluster, time)

    def hosts(self) -> Iterator[HostKey]:
        """Those on which any pod runs or has run."""
        return (HostKey(*key) for key in self._by_host)  # type: ignore[misc]

    def on_host(self, host: HostKey, start: int, end: int) -> list[Assignment]:
        """The host's records that overlap the span, the latest to end first."""
        return _within(self._by_host.get(host, ()), start, end)

    def of_task(self, task: TaskKey, start: int, end: int) -> list[Assignment]:
        return _within(self._by_task.get(task, ()), start, end)

    def end_of(self, task: TaskKey) -> int | None:
        """When the task ended: LAST_INSTANT while it runs, and None if the task is unknown."""
        records = self._by_task.get(task)
        return -_latest_end_first(records[0])[0] if records else None

    def _apply(self, changes: Pods) -> None:
        self.pods = pods = {**self.pods, **changes}
        for pod, records in changes.items():
            if not records:
                del pods[pod]
        self._by_host = self._reindexed(self._by_host, changes, lambda p: (p.task.cluster, p.host))
        self._by_task = self._reindexed(self._by_task, changes, lambda pod: pod.task)

    def _reindexed(self, index: _Index, changes: Pods, key: Callable[[PodKey], Hashable]) -> _Index:
        """Rebuild only the index entries that changed, since a feed holds several days of pods."""
        touched = defaultdict(set)
        for pod in changes:
            touched[key(pod)].add(pod)
        index = dict(index)
        for entry, pods in touched.items():
            records = [record for record in index.pop(entry, ()) if record.pod_key not in pods]
            records += [record for pod in pods for record in changes[pod]]
            if records := [r for r in records if r.end is None or r.start < r.end]:
                index[entry] = sorted(records, key=_latest_end_first)
        return index


def _latest_end_first(record: Assignment) -> tuple[int, PodKey]:
    return -(LAST_INSTANT if record.end is None else record.end), record.pod_key


def _within(records: Iterable[Assignment], start: int, end: int) -> list[Assignment]:
    found = []
    for record in records:
        if record.end is not None and record.end <= start:
            break
        if record.start < end:
            found.append(record)
    return found


def count_gpus(records: Sequence[Assignment], node_gpus: Sequence[Mapping[str, str]] = ()) -> int:
    """The distinct cards and slices that these records hold on a node, given its cards' tags."""
    names = {name for record in records for name in record.gpus or ()}
    known = [tags for tags in node_gpus if any(record.holds_whole(tags) for record in records)]
    unseen = names - {tags.get(tag) for tags in known for tag in ("index", "uuid")}
    named = len(known) + len(unseen)
    if whole_node := [record.gpu_count or 0 for record in records if record.gpus is None]:
        return max(named, *whole_node)
    unknown = {
        record.pod: max(0, (record.gpu_count or 0) - len(record.gpus or ()))
        for record in records
        if record.gpus_unknown
    }
    return named + sum(unknown.values())


def merge_spans(spans: Iterable[Span | None]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(filter(None, spans)):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def covered_time(spans: Iterable[Span | None]) -> int:
    return sum(end - start for start, end in merge_spans(spans))


def list_hosts(hosts: Iterable[HostKey]) -> str:
    names = [f"{host} (cluster {cluster})" if cluster else host for cluster, host in sorted(hosts)]
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
