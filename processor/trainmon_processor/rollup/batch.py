"""Rolls up many hosts' windows at once, with one NumPy operation for each column."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain

import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trainmon_agent.wire.catalogue import AGENT, GPU, MIG, NIC, NODE, SOURCE, Measurement
from trainmon_processor.model.assignments import HostKey
from trainmon_processor.model.catalogue import (
    DEVICE_DIMENSIONS,
    EDGE_READINGS,
    ONLY_ON,
    Metric,
    Values,
)
from trainmon_processor.rollup.agents import agent_table
from trainmon_processor.rollup.device import Readings, device_values
from trainmon_processor.rollup.edges import Edge
from trainmon_processor.rollup.features import device_features, host_features, peak_share
from trainmon_processor.rollup.parts import Part
from trainmon_processor.rollup.plan import COUNTS, KINDS, UNREAD, WHOLE, HostWindow
from trainmon_processor.rollup.samples import COUNTERS, Layout
from trainmon_processor.rollup.slices import as_slices, fill_cards
from trainmon_processor.rollup.tables import Array, Head, Rows, Table
from trainmon_processor.rollup.totals import Totals, once_for_each_card, over_time


class Batch:
    """The rollups and parts of some closed windows.

    Windows, views and groups are each numbered from 0 across the whole batch.
    """

    def __init__(self, windows: Sequence[HostWindow]) -> None:
        self._windows = windows
        plans = [window.plan for window in windows]
        self._starts = np.array([window.start for window in windows], np.int64)
        self._view_heads = _objects(plan.view_heads for plan in plans)
        self._group_heads = _objects(plan.group_heads for plan in plans)
        self._window_of_view, first_view = _owners([len(plan.view_heads) for plan in plans])
        self._window_of_group, self._first_group = _owners([len(p.group_heads) for p in plans])

        self._views: dict[Measurement, Array] = {}
        self._values: dict[Measurement, Values] = {}
        self._read(first_view)

        self._row_of_view = np.zeros(len(self._view_heads), int)  # among those of its kind
        for own in self._views.values():
            self._row_of_view[own] = np.arange(len(own))
        if GPU in self._views and MIG in self._views:
            window, (cards, slices, sizes) = _stacked([plan.slices for plan in plans], 3)
            rows = (self._row_of_view[v.astype(int) + first_view[window]] for v in (cards, slices))
            fill_cards(self._values[GPU], self._values[MIG], next(rows), next(rows), sizes)
        for number, plan in enumerate(plans):
            if plan.edges:
                self._note_edges(number, first_view[number])

        window, members = _stacked([plan.members for plan in plans], 6)
        groups, views, slices = members[:3].astype(int)
        groups, views = groups + self._first_group[window], views + first_view[window]
        slices = np.where(slices >= 0, slices + first_view[window], slices)
        self._totals = Totals(len(self._group_heads))
        self._members: dict[Measurement, tuple[Array, Values]] = {}
        self._add_up(groups, views, slices, members[3:])

    def tables(self) -> Iterator[Table]:
        for kind, views in self._views.items():
            windows = self._window_of_view[views]
            rows = Rows(self._view_heads[views], self._starts[windows], windows)
            if kind is AGENT:
                yield agent_table(rows, self._values[kind])
            elif kind.name in DEVICE_DIMENSIONS:
                yield _device_table(kind, rows, self._values[kind])
        columns = self._totals.columns()
        has_head = self._group_heads.astype(bool)
        is_node = np.arange(len(has_head)) == self._first_group[self._window_of_group]
        rows = Rows(self._group_heads, self._starts[self._window_of_group], self._window_of_group)
        for name, keep in (("node", has_head & is_node), ("pod", has_head & ~is_node)):
            own = {m: column for m, column in columns.items() if ONLY_ON.get(m.name, name) == name}
            yield Table(name, rows, own, keep)

    def parts(self) -> list[Part]:
        shares = [(window, share) for window in self._windows for share in window.plan.shares]
        windows, _ = _owners([len(window.plan.shares) for window in self._windows])
        groups = self._first_group[windows] + np.array([s.group for _, s in shares], int)
        nodes = self._first_group[windows]
        measured = zip(
            shares,
            self._totals.packed(groups),
            host_features(self._members, self._totals, nodes, groups),
            device_features(GPU, self._members, self._totals, groups),
            device_features(NIC, self._members, self._totals, groups),
            strict=True,
        )
        return [
            Part(
                share.task,
                window.host.host,
                window.start,
                window.plan.samples,
                window.newest,
                totals,
                share.gpus,
                share.nics,
                host,
                gpus,
                nics,
                share.vendor,
                share.ranks,
            )
            for (window, share), totals, host, gpus, nics in measured
        ]

    def _read(self, first_view: Array) -> None:
        """Gather each measurement's numbers into columns, and reduce them for each view."""
        windows = self._windows
        numbers = [tick.numbers for window in windows for tick in window.ticks]
        cells = np.frombuffer(b"".join(numbers), np.int64)
        times = np.frombuffer(b"".join([window.times for window in windows]), np.int64)
        layouts = {id(own): own for alike in {w.plan.layouts for w in windows} for own in alike}

        owner, rows = _stacked([window.plan.rows for window in windows], 7, np.int64)
        kinds, view, line, position, layout, belongs, hardware = rows
        view = view + first_view[owner]
        line = line + _firsts([len(window.times) for window in windows])[owner]
        first_tick = _firsts([len(window.ticks) for window in windows])
        position = position + (_firsts([*map(len, numbers), 0]) // 8)[first_tick][owner]
        time = (times[line] - self._starts[owner]).astype(float)
        kinds = kinds.astype(np.int8)
        for kind, number in KINDS.items():
            own = np.flatnonzero(kinds == number)
            if not len(own):
                continue
            gauges: Values = {}
            counters: Values = {}
            for key, alike in _alike(layout[own]):
                for name, column in _columns(cells, position[own][alike], layouts[key]):
                    # A long double holds any 64-bit counter, and NaN.
                    is_counter = name in COUNTERS[kind]
                    into, dtype = (counters, np.longdouble) if is_counter else (gauges, float)
                    if len(column) == len(own):
                        into[name] = column.astype(dtype)
                        continue
                    if name not in into:
                        into[name] = np.full(len(own), np.nan, dtype)
                    into[name][alike] = column
            is_first = np.diff(view[own], prepend=-1) > 0
            self._views[kind], device = view[own][is_first], np.cumsum(is_first) - 1
            readings = Readings(
                device, time[own], belongs[own] > 0, hardware[own], gauges, counters
            )
            self._values[kind] = device_values(kind, readings)

    def _note_edges(self, number: int, first_view: int) -> None:
        """Attach a pod's own readings of each device that changed owner in this window."""
        window, by_group = self._windows[number], defaultdict(list)
        for group, device, *views in window.plan.edges:
            kind, rows = device.kind, self._row_of_view[np.add(views, first_view)].tolist()
            tags = {
                tag: device.tags[tag] for tag in sorted(device.tags) if tag not in HostKey._fields
            }
            by_group[group].append(Edge.of(kind, tags, window.start, self._values[kind], rows))
        for group, edges in by_group.items():
            head = self._group_heads[place := self._first_group[number] + group]
            texts = {**head.texts, EDGE_READINGS.name: msgspec.json.encode(edges).decode()}
            self._group_heads[place] = Head.of("pod", head.tags, texts)

    def _add_up(self, groups: Array, views: Array, slices: Array, figures: Array) -> None:
        """Aggregate the devices' values into the totals of nodes, pods and tasks."""
        totals = self._totals
        every_group = np.arange(len(self._group_heads))
        _, counts = _stacked([window.plan.counts for window in self._windows], len(COUNTS))
        for name, column in zip(COUNTS, counts, strict=True):
            totals.add(name, every_group, column)
        for kind, own_views in self._views.items():
            is_of_kind = np.zeros(len(self._view_heads), bool)
            is_of_kind[own_views] = True
            own = np.flatnonzero(is_of_kind[views])
            rows = self._row_of_view[views[own]]
            values = {name: column.take(rows) for name, column in self._values[kind].items()}
            self._members[kind] = groups[own], values
            if kind is GPU:
                if len(places := np.flatnonzero(slices[own] != WHOLE)):
                    read = slices[own[places]]
                    slice_rows = np.where(read == UNREAD, -1, self._row_of_view[read.clip(0)])
                    as_slices(values, self._values.get(MIG, {}), places, slice_rows)
                seconds, own_seconds, reference_mhz = figures[:, own]
                values |= peak_share(values, reference_mhz)
                values |= over_time(values, seconds, own_seconds)
                is_new = (np.diff(rows, prepend=-1) != 0) | (np.diff(groups[own], prepend=-1) != 0)
                values = once_for_each_card(values, is_new)
            totals.add_devices(kind, groups[own], values)

        if NODE in self._views:
            capacity = {}
            for name, column in self._values[NODE].items():
                by_window = np.full(len(self._windows), np.nan)
                by_window[self._window_of_view[self._views[NODE]]] = column
                capacity[name] = by_window[self._window_of_group]
            totals.add_capacity(capacity)
        nodes, sources = self._members.get(SOURCE, (groups, {}))
        if "ok" in sources:  # accelerator sources that reported no device's health
            unread = nodes[sources["ok"] == 0]
            totals.forget("healthy", unread[totals["healthy"][unread] >= 1])
            had_cards = (sources.get("devices", 0) > 0) | (totals["gpus"][nodes] > 0)
            broken = nodes[(sources["ok"] == 0) & had_cards]
            totals.add("healthy", broken, np.zeros(len(broken)))


def _device_table(kind: Measurement, rows: Rows, values: Values) -> Table:
    dimension = DEVICE_DIMENSIONS[kind.name]
    columns: dict[Metric, Array] = {m: values[n] for n, m in dimension.own.items() if n in values}
    keep = rows.heads.astype(bool)
    if kind is SOURCE:
        keep &= np.abs(values.get("ok", 1)) < 1
    elif kind is not GPU:  # drop rows that have only a counter's first reading
        keep &= ~np.isnan(list(columns.values())).all(axis=0) if columns else False
    for share in dimension.shares:
        if terms := share.terms(values):
            columns[share.metric] = 100 * terms[0] / np.where(terms[1], terms[1], np.nan)
    for metric, derive in dimension.extras.items():
        if (column := derive(values)) is not None:
            columns[metric] = column
    return Table(dimension.name, rows, columns, keep)


def _columns(cells: Array, positions: Array, layout: Layout) -> Iterator[tuple[str, Array]]:
    """Each field's numbers, of the lines of this layout that begin at these positions."""
    lines = sliding_window_view(cells, len(layout.codes))[positions]
    for name, place in layout.places.items():
        yield name, lines[:, place].view(layout.codes[place])


def _alike(keys: Array) -> list[tuple[int, Array | slice]]:
    """Each distinct key, with the rows that have it."""
    if (keys == keys[0]).all():
        return [(keys[0], slice(None))]
    return [(key, np.flatnonzero(keys == key)) for key in np.unique(keys).tolist()]


def _objects(lists: Iterable[Iterable[object]]) -> Array:
    return np.fromiter(chain.from_iterable(lists), object)


def _firsts(lengths: Sequence[int]) -> Array:
    return np.fromiter(accumulate(lengths, initial=0), np.int64, len(lengths))


def _owners(lengths: Sequence[int]) -> tuple[Array, Array]:
    """For lists of these lengths, concatenated: each item's list, and each list's first index."""
    return np.repeat(np.arange(len(lengths)), lengths), _firsts(lengths)


def _stacked(tables: Sequence[bytes], width: int, dtype: type = float) -> tuple[Array, Array]:
    """Concatenate packed tables. Returns the table that each row came from, and the columns."""
    owners, _ = _owners([len(table) // (8 * width) for table in tables])
    return owners, np.frombuffer(b"".join(tables), dtype).reshape(-1, width).T
