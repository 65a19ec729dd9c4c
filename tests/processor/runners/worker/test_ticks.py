"""Records of one line each, as Telegraf sends them, are read a tick at a time."""

import random
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.helpers import SECOND, at
from tests.processor.runners.worker.in_memory import World
from tests.processor.runners.worker.schedules import replay
from trainmon_processor.config import Config
from trainmon_processor.model.assignments import Assignment, Assignments
from trainmon_processor.runners.worker.ticks import gather_ticks
from trainmon_processor.stores.sqlite import SqliteStore

PODS = [Assignment(task="a", pod=host, host=host, start=at(0)) for host in ("n1", "n2")]


@pytest.fixture
def world(tmp_path):
    with closing(SqliteStore(tmp_path / "db", True)) as store:
        world = World(Config(), store, at(0))
        world.assignments = Assignments(PODS)
        yield world


def line(host, index, seconds, util=50):
    fields = f"util_pct={util},pcie_tx_bytes={int(seconds) ** 2}i"
    return f"raw_gpu,host={host},vendor=nvidia,index={index} {fields} {at(seconds)}\n".encode()


def gathered(*values):
    records = [SimpleNamespace(value=value, offset=n) for n, value in enumerate(values)]
    return [[record.offset for record in run] for run in gather_ticks(records, 10 * SECOND)]


def test_the_interleaved_lines_of_two_hosts_make_a_tick_of_each():
    lines = [line(host, index, 1 + index / 10) for index in range(3) for host in ("n1", "n2")]
    assert gathered(*lines) == [[0, 2, 4], [1, 3, 5]]


def test_a_tick_ends_at_a_new_window_or_when_its_first_series_comes_again():
    lines = line("n1", 1, 1), line("n1", 0, 11), line("n1", 1, 11), line("n1", 0, 12)
    assert gathered(*lines) == [[0], [1, 2], [3]]


@pytest.mark.parametrize("other", [None, b"junk", line("n1", 1, 1) * 2, line("n1", 1, 1)[:-1]])
def test_no_line_overtakes_a_record_of_another_form(other):
    assert gathered(line("n1", 0, 1), other, line("n1", 2, 1)) == [[0], [1], [2]]


def test_a_bad_line_is_refused_in_its_own_records_name_and_its_tick_is_kept(world):
    process, good = world.start_worker(), [line("n1", 0, 1), line("n1", 2, 1)]
    for value in (good[0], line("n1", 1, 1, util="x"), good[1]):
        world.append(world.config.kafka.samples_topic, 0, value)
    settle(world, process)
    ((source, _, _),) = process.counts.refused
    assert source.endswith("offset 1") and process.counts["records"] == 3
    assert world.rollups() == replay(good, PODS)


@pytest.mark.parametrize("seed", range(4))
def test_rollups_are_the_same_wherever_polls_and_restarts_cut_the_ticks(world, seed):
    rng, process, sent = random.Random(seed), world.start_worker(), []
    for tick in range(48):
        world.now = at(10 * tick + 2)
        for index in range(3):
            for host in ("n1", "n2") if tick < 3 else ("n1",):
                sent.append(line(host, index, 10 * tick + 1, rng.randrange(50, 100)))
                world.append(world.config.kafka.samples_topic, 0, sent[-1])
        for _ in range(4):
            world.now += 5 * SECOND // 2
            process.step(rng.randint(1, 7))
        if rng.random() < 0.1:
            world.rebalance(leaving=process)
            process = world.start_worker()
    settle(world, process)
    assert world.rollups() == replay(sent, PODS)


def settle(world, process):
    for _ in range(30):
        world.now += 3 * SECOND
        process.step()
