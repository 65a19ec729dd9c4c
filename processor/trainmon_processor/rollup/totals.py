"""Partial aggregates over devices: sums and counts, which merge exactly where means would not."""

from collections.abc import Sequence

import numpy as np

from trainmon_agent.wire.catalogue import GPU, NIC, Measurement
from trainmon_processor.model.catalogue import (
    BUSY,
    IDLE_BELOW_PCT,
    RATIO_TERMS,
    TOTALS,
    Across,
    Metric,
    Values,
    metric_of,
)
from trainmon_processor.rollup.samples import ROLLED_UP
from trainmon_processor.rollup.tables import Array

_PLACES = {name: place for place, name in enumerate(TOTALS)}
_METRICS = [total.metric for total in TOTALS.values()]
_TERMS = {
    kind: [(total.name, total.terms[kind]) for total in TOTALS.values() if kind in total.terms]
    for kind in ROLLED_UP
}
_SUMMED = {metric_of(field).name for field in GPU.fields.values() if field.across == "sum"}
_EXTREMES = {Across.MAX: (np.maximum, -np.inf), Across.MIN: (np.minimum, np.inf)}
_COMBINE = {name: _EXTREMES.get(total.across, (np.add, 0))[0] for name, total in TOTALS.items()}
_NOTHING = np.array(
    [[_EXTREMES.get(total.across, (np.add, 0))[1], 0] for total in TOTALS.values()], "<f8"
)


def over_time(gpus: Values, seconds: Array, own: Array) -> Values:
    """The terms of the totals over time, given each GPU's time and the holder's share of it."""
    busy = np.full(len(own), np.nan)
    for name in BUSY:
        busy = np.where(np.isnan(busy), gpus.get(name, np.nan), busy)
    return {
        "own_seconds": own,
        "others_seconds": np.maximum(0, seconds - own),
        "idle_seconds": np.where(np.isnan(busy), np.nan, own * (busy < IDLE_BELOW_PCT)),
        "energy_joules": own * gpus.get("power_watts", np.nan),
        "share": own / np.where(seconds, seconds, np.nan),
    }


def once_for_each_card(gpus: Values, is_first: Array) -> Values:
    """Several slices of one card all carry its power and traffic, which must not add up."""
    if is_first.all():
        return gpus
    return gpus | {name: np.where(is_first, gpus[name], np.nan) for name in _SUMMED & gpus.keys()}


class Totals:
    """A partial aggregate for each group of devices and each field: a value and its divisor.

    A divisor of 0 means that there is no value.
    """

    def __init__(self, groups: int) -> None:
        self._terms = np.repeat(_NOTHING[:, :, None], groups, axis=2)
        self._counted: tuple[Array, Array] = np.empty(0), np.empty(0)  # groups, and their sizes

    def add(self, name: str, groups: Array, values: Array, divisors: Array | None = None) -> None:
        unknown = np.isnan(values if divisors is None else values + divisors)
        if np.count_nonzero(unknown):
            known = ~unknown
            groups, values = groups[known], values[known]
            divisors = None if divisors is None else divisors[known]
        terms = self._terms[_PLACES[name]]
        _COMBINE[name].at(terms[0], groups, values)
        if divisors is not None:
            terms[1] += np.bincount(groups, divisors, len(terms[1]))
            return
        if groups is not self._counted[0]:  # Most fields are known for the very same devices.
            self._counted = groups, np.bincount(groups, minlength=len(terms[1]))
        terms[1] += self._counted[1]

    def add_devices(self, kind: Measurement, groups: Array, values: Values) -> None:
        for name, term in _TERMS[kind.name]:
            if isinstance(term, str):
                if term in values:
                    self.add(name, groups, values[term])
            elif terms := term.terms(values):
                self.add(name, groups, *terms)
        if "healthy" in values:
            self.add("healthy", groups, values["healthy"])
            if kind is NIC:
                self.add("rdma_healthy_pct", groups, values["healthy"])

    def add_capacity(self, node: Values) -> None:
        """Add each group's CPU and memory use as a share of its node's capacity."""
        groups = np.arange(self._terms.shape[2])
        for share, used, capacity in (
            ("cpu_pct", "cpu_cores_used", "cpu_cores"),
            ("mem_used_pct", "mem_used_bytes", "mem_total_bytes"),
        ):
            if capacity in node:
                self.add(share, groups, self[used], node[capacity])

    def forget(self, name: str, groups: Array) -> None:
        self._terms[_PLACES[name]][:, groups] = _NOTHING[_PLACES[name], :, None]

    def __getitem__(self, name: str) -> Array:
        value, divisor = self._terms[_PLACES[name]]
        across = TOTALS[name].across
        if across in (Across.MEAN, Across.SHARE):
            scale = 100 if across is Across.SHARE else 1
            return value * scale / np.where(divisor, divisor, np.nan)  # type: ignore[no-any-return]
        return np.where(divisor, value, np.nan)

    def columns(self) -> dict[Metric, Array]:
        in_use = np.count_nonzero(self._terms[:, 1], axis=1)
        columns = {
            metric: self[metric.name] for metric, used in zip(_METRICS, in_use, strict=True) if used
        }
        for ratio, names in RATIO_TERMS.items():
            if in_use[_PLACES[ratio]]:
                value, divisor = self._terms[_PLACES[ratio]]
                part = value / 100 if TOTALS[ratio].across is Across.MEAN else value
                for name, term in zip(names, (part, divisor), strict=True):
                    columns[TOTALS[name].metric] = np.where(divisor, term, np.nan)
        return columns

    def packed(self, groups: Array) -> list[bytes]:
        """Each of these groups' terms, field by field."""
        rows = np.ascontiguousarray(self._terms[:, :, groups].reshape(_NOTHING.size, -1).T)
        return rows.view(f"V{_NOTHING.nbytes}").ravel().tolist()  # type: ignore[no-any-return]

    @classmethod
    def merged(cls, packed: Sequence[bytes], groups: Array, count: int) -> "Totals":
        """Merge packed totals into `count` groups. `groups` gives the group of each one."""
        totals = cls(count)
        terms = np.frombuffer(b"".join(packed), "<f8").reshape(-1, *_NOTHING.shape)
        for name, used in zip(TOTALS, np.count_nonzero(terms[:, :, 1], axis=0), strict=True):
            if used:
                totals.add(name, groups, *terms[:, _PLACES[name]].T)
        return totals


def repacked(packed: bytes, fields: Sequence[str]) -> bytes:
    """Convert totals that another release packed with its own list of fields. Raises ValueError."""
    terms = _NOTHING.copy()
    for name, own in zip(fields, np.frombuffer(packed, "<f8").reshape(-1, 2), strict=True):
        if name in _PLACES:
            terms[_PLACES[name]] = own
    return terms.tobytes()
