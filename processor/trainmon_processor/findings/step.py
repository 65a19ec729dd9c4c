"""A step: what a task's detectors see at one time, which is a few windows of all its devices."""

import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from trainmon_agent.times import SECOND
from trainmon_agent.wire.vendors import device_word
from trainmon_processor.findings.training import Training
from trainmon_processor.model.assignments import Assignment, TaskKey
from trainmon_processor.model.catalogue import BUSY
from trainmon_processor.model.finding import Finding, Severity, Subject
from trainmon_processor.rollup.parts import (
    FEATURE_TYPE,
    FEATURES,
    GPU_FEATURES,
    HOST_FEATURES,
    Part,
)
from trainmon_processor.rollup.tables import Array

_NAMED_AT_MOST = 4
LONGEST_INTERVAL = 70 * SECOND  # between a host's samples, for which a step makes allowance


class Place(msgspec.Struct, frozen=True, order=True, gc=False, cache_hash=True):
    """Where a finding is: a node, one of its GPUs (`index`) or NICs (`device`), or nowhere."""

    host: str = ""
    index: str = ""
    device: str = ""

    def name(self, device_word: str, ranks: str = "") -> str:
        if self.index:
            who = f"rank{'s' * (',' in ranks)} {ranks}, " if ranks else ""
            return f"{who}{device_word} {self.index} of {self.host}"
        return f"{self.device} of {self.host}" if self.device else self.host


def sentence(text: str) -> str:
    """A sentence may begin with a rank. A host's name that begins one keeps its case."""
    return re.sub(r"^rank(?=s? \d)", "Rank", text)


def listed(names: Iterable[str]) -> str:
    """Names as they stand in a sentence, such as "a, b, c and 5 others"."""
    texts = list(dict.fromkeys(names))
    if len(texts) > _NAMED_AT_MOST:
        texts[_NAMED_AT_MOST - 1 :] = [f"{len(texts) - _NAMED_AT_MOST + 1} others"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def common_place(places: Collection[Place]) -> Place:
    """The narrowest place that contains all of these."""
    if len(set(places)) == 1:
        return next(iter(places))
    hosts = {place.host for place in places}
    return Place(hosts.pop()) if len(hosts) == 1 else Place()


def mean(values: Array) -> Array:
    """The mean along the first axis, ignoring NaN. It is NaN where no value is known."""
    known = values == values
    count = np.add.reduce(known, axis=0, dtype=int)
    total = np.add.reduce(values, axis=0, dtype=float, where=known)
    return np.asarray(total / np.where(count, count, np.nan))


def median(values: Array) -> Array:
    """Each column's median, ignoring NaN. Of two middle values, the one nearer to 0 is taken."""
    ordered = np.sort(values, axis=0)
    count = np.add.reduce(ordered == ordered, axis=0, dtype=int)
    columns = np.arange(values.shape[1])
    lower, upper = ordered[(count - 1) // 2, columns], ordered[count // 2, columns]
    return np.asarray(np.where(np.abs(lower) <= np.abs(upper), lower, upper))


class Features(NamedTuple):
    """One window's features, with a row for each entry of the roster. NaN means unknown."""

    start: int
    newest: int
    hosts: Array
    gpus: Array
    nics: Array


class Roster:
    """A task's nodes and devices, in the order of the rows of its features."""

    def __init__(self, parts: Sequence[Part], earlier: Iterable[tuple[Place, int]] = ()) -> None:
        places = [place for place, _ in sorted({*earlier, *_numbered(_places(parts))})]
        self.device_word = device_word(part.vendor for part in parts)
        self.hosts = [place for place in places if not place.index and not place.device]
        self.gpus = [place for place in places if place.index]
        self.nics = [place for place in places if place.device]
        numbers = {place.host: number for number, place in enumerate(self.hosts)}
        self.host_of_gpu = np.array([numbers[place.host] for place in self.gpus], int)
        self.host_of_nic = np.array([numbers[place.host] for place in self.nics], int)
        self.ranks: dict[Place, str] = {}  # the last that each GPU had
        self._last_ranks: list[tuple[str, str]] = []
        self._last_devices = ""
        self._last_rows: list[Array] = []

    def on_hosts(self, hosts: Collection[str]) -> list[tuple[Place, int]]:
        return _numbered(p for p in (*self.hosts, *self.gpus, *self.nics) if p.host in hosts)

    def features(self, parts: Sequence[Part]) -> Features | None:
        """One window's features, or None if its parts have a device that the roster lacks."""
        devices = "\0".join([f"{part.host}\0{part.gpus}\0{part.nics}" for part in parts])
        kinds = self.hosts, self.gpus, self.nics
        if devices != self._last_devices:
            entries = _numbered(_places(parts))
            row_of = [{entry: row for row, entry in enumerate(_numbered(own))} for own in kinds]
            rows = [[own[entry] for entry in entries if entry in own] for own in row_of]
            if sum(map(len, rows)) < len(entries):
                return None
            self._last_devices, self._last_rows = devices, [np.array(own, int) for own in rows]
        if (ranks := [(p.host, p.ranks) for p in parts if p.ranks]) != self._last_ranks:
            self._last_ranks = ranks
            self.ranks |= _ranks(parts)
        packed = zip(
            *[(p.host_features, p.gpu_features, p.nic_features) for p in parts], strict=True
        )
        tables = []
        for own, places, known, names in zip(packed, self._last_rows, kinds, FEATURES, strict=True):
            table = np.full((len(known), len(names)), np.nan, FEATURE_TYPE)
            table[places] = np.frombuffer(b"".join(own), FEATURE_TYPE).reshape(-1, len(names))
            tables.append(table)
        return Features(parts[0].window, max([part.newest for part in parts]), *tables)


def _places(parts: Sequence[Part]) -> Iterator[Place]:
    """Each node and device of these parts."""
    for part in parts:
        yield Place(part.host)
        yield from (Place(part.host, index) for index in part.gpus.splitlines())
        yield from (Place(part.host, "", sys.intern(name)) for name in part.nics.splitlines())


def _ranks(parts: Sequence[Part]) -> Iterator[tuple[Place, str]]:
    for part in parts:
        for index, ranks in zip(part.gpus.splitlines(), part.ranks.split("\n"), strict=False):
            if ranks:
                yield Place(part.host, index), ranks


def _numbered(places: Iterable[Place]) -> list[tuple[Place, int]]:
    """Each place with a number that tells a NIC's ports apart."""
    seen: dict[Place, int] = {}
    entries = []
    for place in places:
        seen[place] = number = seen.get(place, -1) + 1
        entries.append((place, number))
    return entries


class Step:
    """The windows of one task since its detectors last looked, and its open findings."""

    training = Training()  # one that claims nothing, unless the task's is put in its place

    def __init__(
        self,
        task: TaskKey,
        roster: Roster,
        windows: Sequence[Features],
        window_length: int,
        open_findings: Sequence[Finding],
        previous_end: int = 0,
        pods: Sequence[Assignment] = (),
    ) -> None:
        self.task = task
        self.roster = roster
        self.device_word = roster.device_word
        self.windows = windows
        self.start = windows[0].start
        self.end = windows[-1].start + window_length
        self.time = windows[-1].newest
        # The time that its samples stand for, which is more than its windows if they are sparse.
        self.period = self.end - min(self.start, max(previous_end, self.end - LONGEST_INTERVAL))
        self.pods = pods
        self._open = open_findings
        # The kinds that earlier detectors suspect in this step, even if not yet raised.
        self.suspected = {finding.subject.kind for finding in open_findings}

    def open(self, kind: str) -> list[Finding]:
        return [finding for finding in self._open if finding.subject.kind == kind]

    def named(self, places: Iterable[Place]) -> str:
        """Places as they stand in a sentence, such as "NPUs 0 and 1 of node-3"."""
        unique = list(dict.fromkeys(places))
        if len(unique) > 1 and all(p.index for p in unique) and (host := common_place(unique).host):
            return f"{self.device_word}s {listed(place.index for place in unique)} of {host}"
        ranks = self.roster.ranks.get(unique[0], "") if len(unique) == 1 else ""
        return listed(place.name(self.device_word, ranks) for place in unique)

    def gpu(self, name: str) -> Array:
        """Each GPU's mean of one feature over the step."""
        return self.gpus[:, GPU_FEATURES.index(name)]

    def host(self, name: str) -> Array:
        return self.hosts[:, HOST_FEATURES.index(name)]

    @cached_property
    def gpus(self) -> Array:
        return mean(np.array([window.gpus for window in self.windows]))

    @cached_property
    def hosts(self) -> Array:
        return mean(np.array([window.hosts for window in self.windows]))

    @cached_property
    def traffic(self) -> Array:
        """Each port's mean traffic over the step."""
        return mean(np.array([window.nics[:, 0] for window in self.windows]))

    @cached_property
    def utilisation(self) -> Array:
        """Utilisation by window and GPU, or activity where there is none, as under MIG."""
        table = np.array([window.gpus for window in self.windows])
        busy, *stand_ins = (table[..., GPU_FEATURES.index(name)] for name in BUSY)
        for activity in stand_ins:
            busy = np.where(np.isnan(busy), activity, busy)
        return busy

    def finding(
        self,
        kind: str,
        place: Place,
        since: int,
        severity: Severity,
        summary: str,
        next_step: str,
        **evidence: float,
    ) -> Finding:
        subject = Subject(kind, *self.task, place.host, place.index, place.device)
        return Finding.of(
            subject,
            self.time,
            since,
            severity,
            sentence(summary),
            next_step,
            evidence,
            self.device_word,
        )


class Streak:
    """Times how long a condition has held, allowing interruptions of `tolerated` seconds."""

    def __init__(self, tolerated: float = 0) -> None:
        self._tolerated = tolerated * SECOND
        self.since = self._until = 0
        self.length = self._interruptions = 0

    def lasts(self, step: Step, holds: bool, after: int) -> bool:
        """Record one step, and return whether the condition has now held for `after`."""
        if not holds:
            self._interruptions += step.end - step.start
            if self._interruptions > self._tolerated:
                self.length = 0
            return False
        if not self.length:
            self.since, self._until, self._interruptions = step.start, step.start, 0
        # Time without samples counts only as far as sparse sampling explains it.
        self.length += min(step.end - self._until, max(step.end - step.start, 330 * SECOND))
        self._interruptions = max(0, self._interruptions - (step.end - step.start) // 4)
        self._until = step.end
        return self.length >= after and self.since < step.start
