"""A port that keeps dropping packets, or keeps detecting that the fabric has dropped them.

Loss often comes in bursts, so a port is judged by its summed drops over its summed packets: over
the last five minutes since it became lossy, or, once bursts recur, from the start of one burst to
the start of the latest. Such a port stays lossy between its bursts.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from trainmon_agent.settings.types import Duration
from trainmon_agent.times import SECOND
from trainmon_processor.findings.detector import Amount, HostDetector, Percent, Rule, Thresholds
from trainmon_processor.findings.symptom import Symptom
from trainmon_processor.model.assignments import TaskKey
from trainmon_processor.model.units import duration, number
from trainmon_processor.rollup.tables import Array, Head, Table

_LOOK_BACK_SECONDS = 300
_LOOK_BACK = _LOOK_BACK_SECONDS * SECOND
_LONGEST_CYCLE = 3700 * SECOND  # from one burst to the next
_FEWEST_BURSTS, _MOST_BURSTS = 3, 12
_FAR_WORSE = 5


class Settings(Rule, kw_only=True):
    clear_after: Duration = Duration(300)
    drops_per_sec: Amount = 10
    drop_pct: Percent = 0.01
    loss_events_per_sec: Amount = 1


def _drop_pct(drops: Array, packets: Array) -> Array:
    whole = drops + packets
    return np.asarray(100 * drops / np.where(whole, whole, np.nan))


def _is_dropping(drops: Array, percent: Array, rule: Settings) -> Array:
    # A port that carries next to nothing drops stray packets, which are most of what it sees.
    is_a_large_share = (drops >= 1) & (percent >= rule.drop_pct) & (percent < 50)
    return np.asarray((drops >= rule.drops_per_sec) | is_a_large_share)


def _terms(rates: Array) -> Array:
    """What one window adds to a port's sums, by direction.

    The rows are drops and loss events, whether each was read, and the two terms of the ratio.
    """
    drops, packets, losses = rates
    ratio = np.where(np.isnan(drops + packets), 0, [drops, packets])
    counts = np.array([drops, losses])
    return np.concatenate([np.nan_to_num(counts), ~np.isnan(counts), ratio])


def _judge(sums: Array, rule: Settings, rhythm: str) -> Symptom | None:
    drops, losses = sums[:2] / np.where(sums[2:4], sums[2:4], np.nan)
    percent = _drop_pct(*sums[4:])
    dropping, events = _is_dropping(drops, percent, rule), np.fmax(*losses)
    # The rate and the percentage are of one direction: the worse.
    way = max((0, 1), key=lambda way: (dropping[way], np.fmax(drops[way], -1)))
    if dropping[way]:
        trouble = f"it drops {number(drops[way])} a second"
        trouble += f" ({number(percent[way])} %)" if percent[way] >= 0 else ""
    elif events >= rule.loss_events_per_sec:
        trouble = f"it notices {number(events)} losses a second"
    else:
        return None
    evidence = {
        "drops_per_sec": drops[way],
        "drop_pct": percent[way],
        "loss_events_per_sec": events,
    }
    return Symptom("warning", f"loses packets: {trouble}{rhythm}", "", evidence)


class _LossyPort:
    """A port's windows since it became lossy, while one task held it."""

    def __init__(self, task: TaskKey | None) -> None:
        self.task = task
        self.last_lossy = 0
        self.highest_pct = 0.0  # of its symptoms so far
        self._worst_window_pct = 0.0
        self._sums = np.zeros((6, 2))
        # Each window's time, whether it was lossy, and the sums before it.
        self._windows: deque[tuple[int, bool, Array]] = deque()
        # The same time and sums for the first window of each burst.
        self._bursts: deque[tuple[int, Array]] = deque(maxlen=_MOST_BURSTS)

    def goes_on(self, task: TaskKey | None, time: int) -> bool:
        return task == self.task and self._windows[-1][0] < time <= self.last_lossy + _LONGEST_CYCLE

    def add(self, time: int, is_lossy: bool, terms: Array) -> None:
        if is_lossy and not (self._windows and self._windows[-1][1]):
            self._bursts.append((time, self._sums))
        self._windows.append((time, is_lossy, self._sums))
        self._sums = self._sums + terms
        if is_lossy:
            self.last_lossy = time
            self._worst_window_pct = np.fmax.reduce(
                [self._worst_window_pct, *_drop_pct(*terms[4:])]
            )
        while self._windows[0][0] <= time - _LOOK_BACK:
            self._windows.popleft()

    def symptom(self, rule: Settings) -> Symptom | None:
        time, is_lossy, _ = self._windows[-1]
        if not is_lossy and len(self._bursts) < _FEWEST_BURSTS:
            return None
        is_steady = all(lossy for _, lossy, _ in self._windows)
        symptom = None if is_steady else self._of_bursts(time, rule)
        if is_lossy and not symptom:
            rhythm = "" if is_steady else " on average, in bursts"
            symptom = _judge(self._sums - self._windows[0][2], rule, rhythm)
            # Sparse samples stretch each stray burst, so that two can pass for a lasting loss.
            is_slight = symptom and 0 < symptom.evidence["drop_pct"] < rule.drop_pct
            if is_slight and sum(lossy for _, lossy, _ in self._windows) < _FEWEST_BURSTS:
                return None
        if symptom:
            self.highest_pct = max(self.highest_pct, symptom.evidence["drop_pct"])
        return symptom

    def _of_bursts(self, time: int, rule: Settings) -> Symptom | None:
        if len(self._bursts) < _FEWEST_BURSTS:
            return None
        cycles = sorted(later[0] - earlier[0] for earlier, later in pairwise(self._bursts))
        cycle = cycles[len(cycles) // 2]
        if time - self.last_lossy > 2.5 * cycle:
            return None
        rhythm = f" on average, in bursts about {duration(cycle / SECOND)} apart"
        if self._worst_window_pct:
            rhythm += f". The worst burst dropped {number(self._worst_window_pct)} % of its packets"
        return _judge(self._bursts[-1][1] - self._bursts[0][1], rule, rhythm)


def _is_outdone(symptom: Symptom, ports: Iterable[_LossyPort], rule: Settings) -> bool:
    """Whether its loss is slight beside another port's. Their node's finding must name that one."""
    percent = symptom.evidence["drop_pct"]
    if not 0 < percent < rule.drop_pct:
        return False
    return any(port.highest_pct >= max(rule.drop_pct, _FAR_WORSE * percent) for port in ports)


def _with_next_step(symptom: Symptom, head: Head) -> Symptom:
    switch, port = (head.texts.get(name, "") for name in ("switch_name", "switch_port"))
    far_end = f", which leads to {f'port {port} of ' if port else ''}switch {switch}" * bool(switch)
    next_step = f"Check the port's errors and its cable{far_end}. Then check the switches' "
    return symptom._replace(
        next_step=f"{next_step}congestion, PFC and ECN settings.", switch=switch
    )


class PacketLoss(HostDetector[Settings]):
    kind = "packet_loss"
    settings = Settings
    dimension = "nic"
    pause = _LOOK_BACK_SECONDS

    def __init__(self) -> None:
        # By host and device, and then by port and rule: each queue's rule is shown every window.
        self._hosts: dict[str, dict[str, dict[tuple[object, ...], _LossyPort]]] = {}

    def look(self, nics: Table, thresholds: Thresholds) -> Iterator[tuple[int, Symptom]]:
        rule = thresholds.of(self)
        rates = np.array(
            [
                [nics[f"{way}_{counter}_per_sec"] for way in ("tx", "rx")]
                for counter in ("drops", "packets", "loss_events")
            ]
        )
        drops, packets, losses = rates
        dropping = _is_dropping(drops, _drop_pct(drops, packets), rule)
        lossy = (dropping | (losses >= rule.loss_events_per_sec)).any(axis=0)
        if not (self._hosts or lossy.any()):
            return
        for head in nics.heads[lossy]:
            self._hosts.setdefault(head.tags["host"], {}).setdefault(head.tags["device"], {})
        rows = self._watched_rows(nics)
        terms = np.moveaxis(_terms(rates[..., rows]), -1, 0).copy()
        columns = (own.tolist() for own in (rows, nics.heads[rows], nics.times[rows], lossy[rows]))
        for row, head, time, is_lossy, own_terms in zip(*columns, terms, strict=True):
            devices = self._hosts[head.tags["host"]]
            ports = devices[head.tags["device"]]
            key = head.tags["port"], head.tags.get("cluster"), id(thresholds)
            task = head.holder.task_key if head.holder else None
            if key in ports and not ports[key].goes_on(task, time):
                del ports[key]
            if is_lossy and key not in ports:
                ports[key] = _LossyPort(task)
            if port := ports.get(key):
                port.add(time, is_lossy, own_terms)
                others = (o for own in devices.values() for o in own.values() if o is not port)
                if (symptom := port.symptom(rule)) and not _is_outdone(symptom, others, rule):
                    yield row, _with_next_step(symptom, head)
        self._hosts = {host: own for host, own in self._hosts.items() if any(own.values())}

    def _watched_rows(self, nics: Table) -> Array:
        """The rows of the devices that are or have been lossy, in order of time."""
        heads, rows = nics.heads.tolist(), []
        # A window's ports are all of one host, so its first stands for the others.
        firsts = np.flatnonzero(np.diff(nics.windows, prepend=-1)).tolist()
        for first, end in pairwise([*firsts, len(heads)]):
            if devices := self._hosts.get(heads[first].tags["host"]):
                rows += [row for row in range(first, end) if heads[row].tags["device"] in devices]
        return np.array(rows, int)[np.argsort(nics.times[rows], kind="stable")]
