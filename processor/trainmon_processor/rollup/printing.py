"""Prints columns of numbers as line protocol, with no Python call for any one of them.

Many lines are encoded at once, as JSON Lines of ready-made texts and numbers. The newline after
each of those is then overwritten with a character that was held back from the text beside it.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Raw, json
from numpy.typing import NDArray

from trainmon_processor.model.catalogue import INSTANT, Metric

_encode_lines = json.Encoder().encode_lines
_CELLS_AT_ONCE = 8192  # few enough for the CPU's cache


def stored(metric: Metric, column: NDArray[Any], times: NDArray[Any]) -> NDArray[Any]:
    """A column of floats in its field's stored type. An instant counts from its row's time."""
    if metric.type is not int:
        return column
    whole = column.astype(np.int64)
    return whole + times if metric.unit == INSTANT else whole


def print_lines(
    heads: Sequence[Raw], metrics: Sequence[Metric], cells: NDArray[Any], times: NDArray[Any]
) -> Iterator[tuple[bytearray, NDArray[Any]]]:
    """Blocks of lines, each with its lines' times.

    `cells` has a row for each metric, and a column for each line. No head may have a newline.
    """
    texts, columns = _texts_and_columns(metrics, cells, times)
    # A line is its head, and then texts and numbers in turn. None stands for what varies.
    line: list[object] = []
    held_back = ""
    for text in texts:
        line += [None, Raw(text[1:-1])] if len(text) > 1 else [None]
        held_back += text[0] + text[1:][-1:]
    places = [place for place, item in enumerate(line) if item is None]
    step = _CELLS_AT_ONCE // len(line) + 1
    for first in range(0, len(heads), step):
        rows = slice(first, first + step)
        items = line * (count := len(heads[rows]))
        items[:: len(line)] = heads[rows]
        for place, column in zip(places[1:], columns, strict=True):
            items[place :: len(line)] = column[rows].tolist()
        codes = np.frombuffer(block := bytearray(_encode_lines(items)), np.uint8)
        codes[np.flatnonzero(codes == ord("\n"))] = memoryview(held_back.encode() * count)
        yield block, times[rows]


def _texts_and_columns(
    metrics: Sequence[Metric], cells: NDArray[Any], times: NDArray[Any]
) -> tuple[list[str], list[NDArray[Any]]]:
    """The columns that vary, and the constant texts before, between and after them."""
    lowest, highest = cells.min(axis=1).tolist(), cells.max(axis=1).tolist()
    are_whole = (cells == np.rint(cells)).all(axis=1).tolist()
    texts, columns = [""], []
    for place, metric in enumerate(metrics):
        low, high, is_int = lowest[place], highest[place], metric.type is int
        texts[-1] += f"{',' if place else ''}{metric.name}="
        if low == high and metric.unit != INSTANT:
            texts[-1] += f"{int(low)}i" if is_int else json.encode(low).decode()
        elif not is_int and are_whole[place] and max(-low, high) < 2**53:
            # This gives the same text as a float does, several times faster.
            columns.append(cells[place].astype(np.int64))
            texts.append(".0")
        else:
            columns.append(stored(metric, cells[place], times))
            texts.append("i" if is_int else "")
    if (times == times[0]).all():
        return [*texts[:-1], f"{texts[-1]} {times[0]}\n"], columns
    return [*texts[:-1], f"{texts[-1]} ", "\n"], [*columns, times]
