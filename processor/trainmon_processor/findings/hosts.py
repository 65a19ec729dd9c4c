"""Turns the symptoms of a node's hardware into findings, once they have lasted."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import astuple, replace

from trainmon_agent.times import SECOND
from trainmon_agent.wire.vendors import device_word
from trainmon_processor.findings.detector import HostDetector, Thresholds
from trainmon_processor.findings.detectors import in_running_order
from trainmon_processor.findings.flaps import ENOUGH_TO_RAISE, REMEMBERED, Flaps
from trainmon_processor.findings.read_devices import ReadDevices
from trainmon_processor.findings.registry import BEGUN_TOGETHER, FindingRegistry
from trainmon_processor.findings.settings import Policy
from trainmon_processor.findings.step import Place, common_place, listed, sentence
from trainmon_processor.findings.symptom import Symptom, place_of
from trainmon_processor.model.assignments import Assignment, Assignments, HostKey, TaskKey
from trainmon_processor.model.finding import Finding, Subject
from trainmon_processor.model.nodes import Node
from trainmon_processor.rollup.plan import HostWindow
from trainmon_processor.rollup.tables import Table
from trainmon_processor.rollup.timeline import JUMP


class _Seen(NamedTuple):
    """A symptom, with the detector that reported it."""

    detector: HostDetector[Any]
    place: Place
    pod: Assignment | None
    symptom: Symptom
    time: int = 0  # an event's own
    flaps: Flaps | None = None


class _Streak(msgspec.Struct):
    """When one device's symptom began, when it was last seen, and for how long in total."""

    since: int
    until: int
    length: int = 0


_Device = tuple[HostDetector[Any], Place]
_Lasting = tuple[_Seen, _Streak]
Key = TypeVar("Key")


class HostWatch:
    """Runs the host detectors, and times each device's symptoms."""

    def __init__(self, policy: Policy, registry: FindingRegistry, window: int) -> None:
        self._policy = policy
        self._registry = registry
        self._window = window
        self._detectors = [detector() for detector in in_running_order(HostDetector)]
        self._streaks: dict[HostKey, dict[_Device, _Streak]] = {}
        self._flaps: dict[HostKey, dict[_Device, Flaps]] = {}
        self._of_windows = [
            own
            for own in self._detectors
            if type(own).look_unmeasured is not HostDetector.look_unmeasured
        ]
        self.assignments = Assignments()

    def add(self, windows: Sequence[HostWindow], tables: Iterable[Table]) -> None:
        """Look at one batch of windows, given their rollups in `tables`."""
        by_name = {table.measurement: table for table in tables}
        for detector in self._detectors:
            detector.observe(windows, by_name, self.assignments)
        seen: dict[int, list[_Seen]] = defaultdict(list)
        for table in by_name.values():
            for number, one in self._symptoms(table):
                seen[number].append(one)
        for number, window in enumerate(windows):
            host, own = window.host, seen.get(number, [])
            for detector in self._of_windows:  # These find the faults that no rollup shows.
                for sighting in detector.look_unmeasured(window):
                    if self._thresholds(sighting.pod).looks_for(detector.kind):
                        own.append(_Seen(detector, *sighting))
            if own or host in self._streaks or host in self._flaps or host in self._registry:
                self._judge(window, own, ReadDevices(window, number, by_name))

    def resume(self, node: Node) -> None:
        for detector in self._detectors:
            detector.resume(node)

    def forget(self, host: HostKey) -> None:
        """Drop a host's timers. Its findings stay open: a node that dies has not recovered."""
        self._streaks.pop(host, None)
        for detector in self._detectors:
            detector.forget(host)

    def clear(self, host: HostKey, time: int) -> None:
        """Forget a host, and close the findings that it had by `time`."""
        self.forget(host)
        self._flaps.pop(host, None)
        for detector in self._detectors:
            detector.retire(host)
        self._registry.close(host, time, lambda finding: finding.time <= time)

    def _thresholds(self, pod: Assignment | None) -> Thresholds:
        return self._policy.of_queue(pod.queue if pod else "")

    def _symptoms(self, table: Table) -> Iterator[tuple[int, _Seen]]:
        readers = [own for own in self._detectors if own.dimension == table.measurement]
        for thresholds in self._policy.everywhere() if len(table) else ():
            for detector in readers:
                if not thresholds.looks_for(detector.kind):
                    continue
                for row, symptom in detector.look(table, thresholds):
                    head = table.heads[row]
                    pod = symptom.task or head.holder
                    if self._thresholds(pod) is thresholds:
                        seen = _Seen(detector, place_of(head.tags), pod, symptom)
                        yield int(table.windows[row]), seen

    def _judge(self, window: HostWindow, seen: Sequence[_Seen], read: ReadDevices) -> None:
        host, end = window.host, window.start + self._window
        known = self._registry.open_in(host)
        seen = [one for one in seen if not _is_open(one, one.detector.yields_to, known)]
        seen = self._with_flaps(window, seen, known, read)
        if is_silenced := self._policy.is_silenced(host.host, window.start):
            self._flaps.pop(host, None)  # Work on a node takes its devices down and up.
        is_resumed = host not in self._streaks
        streaks = {
            (detector, place): streak
            for (detector, place), streak in self._streaks.pop(host, {}).items()
            # Drop streaks that have ended, and those in the future of a clock that was set back.
            if -JUMP < window.start - streak.until <= max(detector.pause * SECOND, window.gap)
        }
        together = defaultdict(list)
        for one in seen:
            if (key := (one.detector, one.place)) not in streaks:
                since = _known_onset(one, known) if is_resumed else None
                streaks[key] = _Streak(since or window.start, window.start)
            streak = streaks[key]
            if one.symptom.after and window.start - streak.until > window.gap:
                streak.length = 0  # occasional missed readings must not add up
            streak.length += max(0, min(end - streak.until, window.gap + self._window))
            streak.until = max(streak.until, end)
            together[one.detector, one.pod.task_key if one.pod else None].append((one, streak))
        if streaks:
            self._streaks[host] = streaks

        newest = window.newest
        findings = defaultdict(list)
        for (detector, task), own in _by_onset(together):
            after = self._thresholds(own[0][0].pod).of(detector).after.nanoseconds
            if lasting := [one for one, streak in own if _counts(one, streak, after, known)]:
                # Include devices that began slightly later, but not those with only a short burst.
                shared = [(one, s) for one, s in own if one in lasting or 2 * s.length >= after]
                time = min(one.time or newest for one in lasting)
                since = min(one.time or streak.since for one, streak in shared)
                since = min([since, *(one.flaps.since for one, _ in shared if one.flaps)])
                finding = _finding(window, task, [one for one, _ in shared], time, since)
                findings[detector].append(finding)
        open_kinds = {finding.subject.kind for finding in known}
        for detector in self._detectors:
            if findings[detector] or detector.kind in open_kinds:
                clear_after = self._thresholds(None).of(detector).clear_after.nanoseconds
                own_known = [f for f in known if f.subject.kind == detector.kind]
                is_on = self._thresholds(None).looks_for(detector.kind)
                kept = detector.unrepaired(window, own_known, findings[detector]) if is_on else []
                may_end = partial(_may_end, read, detector.dimension, kept)
                self._registry.review(
                    host,
                    detector.kind,
                    findings[detector],
                    newest,
                    clear_after,
                    may_end,
                    lambda _: is_silenced,
                )

    def _with_flaps(
        self, window: HostWindow, seen: Sequence[_Seen], known: Sequence[Finding], read: ReadDevices
    ) -> list[_Seen]:
        """Count each device's failures, and reword the symptoms of those that flap."""
        start, end = window.start, window.start + self._window
        earlier = self._flaps.pop(window.host, {})
        flaps = {key: own for key, own in earlier.items() if abs(start - own.until) < REMEMBERED}
        told, failing = [], set()
        for one in seen:
            if one.symptom.flap_rate is not None:
                failing.add(key := (one.detector, one.place))
                if key not in flaps:
                    stored = [f for f in known if _is_open(one, [one.detector.kind], [f])]
                    flaps[key] = Flaps.of(stored[0], start) if stored else Flaps(start, start)
                seconds = (window.gap + self._window) / SECOND
                flaps[key].add(start, end, round(one.symptom.flap_rate * seconds))
                one = one._replace(symptom=flaps[key].told(one.symptom), flaps=flaps[key])
            told.append(one)
        for detector, place in flaps.keys() - failing:
            working = read.working(detector.dimension)
            is_of_node = place == Place(place.host)
            flaps[detector, place].is_well |= bool(working) if is_of_node else place in working
        if flaps:
            self._flaps[window.host] = flaps
        return told


def _may_end(
    read: ReadDevices, dimension: str, unrepaired: Sequence[Finding], finding: Finding
) -> bool:
    return finding not in unrepaired and read.has(dimension, finding)


def _by_onset(groups: Mapping[Key, list[_Lasting]]) -> Iterator[tuple[Key, list[_Lasting]]]:
    """Each group, split into those that began together."""
    for key, rest in groups.items():
        while rest:
            latest = min(streak.since for _, streak in rest) + BEGUN_TOGETHER
            yield key, [(one, streak) for one, streak in rest if streak.since <= latest]
            rest = [(one, streak) for one, streak in rest if streak.since > latest]


def _is_open(seen: _Seen, kinds: Container[str], known: Iterable[Finding]) -> bool:
    """Whether a finding of one of these kinds is open in the symptom's place."""
    is_wide = seen.symptom.task or seen.detector.kind not in kinds
    places = (seen.place, Place(seen.place.host)) if is_wide else (seen.place,)
    return any(
        subject.kind in kinds and Place(subject.host, subject.index, subject.device) in places
        for subject in (finding.subject for finding in known)
    )


def _known_onset(seen: _Seen, known: Iterable[Finding]) -> int | None:
    """When this trouble began by an open finding, so that a restart does not regroup devices."""
    onsets = {
        Place(own.subject.host, own.subject.index, own.subject.device): own.since
        for own in known
        if own.subject.kind == seen.detector.kind
    }
    return onsets.get(seen.place) or onsets.get(Place(seen.place.host))


def _counts(seen: _Seen, streak: _Streak, after: int, known: Iterable[Finding]) -> bool:
    """Whether a symptom has lasted long enough to raise, or already has an open finding."""
    if _is_open(seen, [seen.detector.kind], known):
        return True
    if seen.flaps and seen.flaps.count >= ENOUGH_TO_RAISE:
        return True
    return streak.length >= max(after, seen.symptom.after) and streak.since <= (
        seen.symptom.only_raised_until or streak.since
    )


def _finding(
    window: HostWindow, task: TaskKey | None, seen: Sequence[_Seen], time: int, since: int
) -> Finding:
    """One finding for all the devices of a node and task that have the same problem."""
    worst = max(seen, key=lambda one: (one.symptom.severity == "critical", one.time > 0))
    symptom, places = worst.symptom, {one.place for one in seen}
    host, cards = window.host, [head.tags for head in window.plan.gpu_heads]
    word = device_word([symptom.vendor, *(tags["vendor"] for tags in cards)])
    ranks = {place_of(head.tags): head.texts.get("ranks", "") for head in window.plan.gpu_heads}
    summary = sentence(f"{worst.place.name(word, ranks.get(worst.place, ''))} {symptom.trouble}")
    if symptom.is_of_node:
        summary = f"{host.host} {symptom.trouble}"
    elif others := sorted(places - {worst.place, Place(host.host)}):
        names = listed(f"{word} {place.index}" if place.index else place.device for place in others)
        summary += f", and the trouble is also on {names}"
    subject = Subject(
        worst.detector.kind, *(task or (host.cluster, "", "")), *astuple(common_place(places))
    )
    if len({one.symptom.switch for one in seen}) == 1:
        subject = replace(subject, switch=symptom.switch)
    evidence = symptom.evidence | {"devices": len(places)}
    finding = Finding.of(
        subject, time, since, symptom.severity, f"{summary}.", symptom.next_step, evidence, word
    )
    uuids = [tags["uuid"] for tags in cards if "uuid" in tags and place_of(tags) in places]
    return replace(finding, uuid=",".join(uuids))
