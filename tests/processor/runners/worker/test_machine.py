"""The worker's state machine and its healer, with no broker."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from tests.helpers import SECOND, at
from tests.processor.runners.worker.in_memory import World
from tests.processor.runners.worker.schedules import differences, replay
from trainmon_processor.config import Config
from trainmon_processor.model.assignments import Assignment, Assignments, HostKey
from trainmon_processor.model.stale import StaleRange
from trainmon_processor.query.entries import read_entries
from trainmon_processor.query.findings import read_findings
from trainmon_processor.query.runs import find_runs
from trainmon_processor.query.stale import read_ranges
from trainmon_processor.query.status.from_store import ask_store
from trainmon_processor.query.summary import summarise
from trainmon_processor.runners.worker.machine import HOLD_SECONDS, State
from trainmon_processor.runners.worker.staleness import Staleness
from trainmon_processor.stores.selection import Query
from trainmon_processor.stores.sqlite import SqliteStore

PODS = [Assignment(task="a", pod=host, host=host, start=at(0)) for host in ("n1", "n2")]
IDLE = {"kind": ["idle"]}


@pytest.fixture
def world(tmp_path):
    with closing(SqliteStore(tmp_path / "db", True)) as store:
        world = World(Config(), store, at(0))
        world.assignments, world.sent = Assignments(PODS), []
        yield world


def send(world, until, gpus=1, util=90):
    """Each node's ticks from now until then."""
    for time in range(world.now, at(until), 10 * SECOND):
        for host in ("n1", "n2"):
            tags = (f"raw_gpu,host={host},vendor=nvidia,index={index}" for index in range(gpus))
            lines = "".join(f"{own} util_pct={util},power_watts=500 {time}\n" for own in tags)
            world.sent.append(lines.encode())
            world.append(world.config.kafka.samples_topic, 0, world.sent[-1])
    world.now = at(until)


def settle(world, process, seconds=45):
    for _ in range(seconds // 3):
        world.now += 3 * SECOND
        process.step()


def heal(world, process):
    settle(world, process, 120)
    world.healer.heal(world.assignments, world.now)


def states(world):
    return {own.state for own in read_ranges(world.store, healed_too=True) if own.cause != "gap"}


@pytest.mark.parametrize("seed", range(40))
def test_any_schedule_of_faults_ends_as_a_replay(seed):
    assert not differences(seed)


def test_the_schedules_notice_a_worker_that_marks_nothing_stale(monkeypatch):
    monkeypatch.setattr(Staleness, "_store_range", lambda *_: None)
    assert any(map(differences, range(20)))


def test_an_outage_is_back_pressure_and_nothing_is_committed_during_it(world):
    process = world.start_worker()
    assert process.worker.state is State.JOINING
    process.step()
    send(world, 60)
    world.store_is_down = True
    settle(world, process)
    assert process.worker.state is State.BACK_PRESSURE and not world.commits
    world.store_is_down = False
    settle(world, process, 60)
    assert process.worker.state is State.RUNNING and world.rollups() == replay(world.sent, PODS)


def test_tasks_overtake_many_devices_and_the_commit_waits_for_those(world):
    process = world.start_worker()
    process.step()
    send(world, 30, gpus=300)
    process.step()
    process.step()
    assert {name for name, _, _ in world.rollups()} == {"task"} and not world.commits
    world.now += HOLD_SECONDS * SECOND
    process.step()
    assert "gpu" in {name for name, _, _ in world.rollups()} and world.commits


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    "corrected",
    [
        PODS[:1],
        [PODS[0], replace(PODS[1], end=at(0))],
        [*PODS, replace(PODS[0], task="b", start=at(25))],
        [replace(pod, gpus=()) for pod in PODS],
    ],
    ids=["removed", "ended at its start", "added", "other devices"],
)
def test_a_corrected_assignment_is_healed_even_across_a_restart(world, corrected, restart):
    process = world.start_worker()
    send(world, 60)
    settle(world, process)
    if restart:
        process.stop()
    world.assignments = Assignments(corrected)
    process = world.start_worker() if restart else process
    process.step()
    assert states(world) == {"waiting"}
    heal(world, process)
    assert states(world) == {"healed"} and world.rollups() == replay(world.sent, corrected)


@pytest.mark.parametrize(("state", "pods"), [("", {"n1"}), ("failed", {"n1", "n2"})])
def test_a_withdrawn_pod_leaves_the_views_but_one_that_failed_at_once_stays(world, state, pods):
    process = world.start_worker()
    send(world, 60)
    settle(world, process)
    world.assignments = Assignments([PODS[0], replace(PODS[1], end=at(0), state=state)])
    heal(world, process)
    (run,) = find_runs(world.store, {})
    assert {record.pod for record in run.records()} == pods
    world.assignments = Assignments(PODS[:1])
    heal(world, process)
    assert world.rollups() == replay(world.sent, PODS[:1])


def test_a_host_that_has_moved_to_another_worker_is_not_counted_as_silent(world):
    def quiet():
        return [sorted(host.host for host in p.worker.fleet.quiet_seconds()) for p in processes]

    processes, topic = [world.start_worker() for _ in range(2)], world.config.kafka.samples_topic
    for second in range(0, 150, 2):
        world.now = at(second)
        for host in ("dies", "moves") if second < 40 else ("moves",):
            line = f"raw_gpu,host={host},vendor=nvidia,index=0 util_pct=90 {world.now}\n"
            world.append(topic, int(second >= 40), line.encode())
        for process in processes:
            process.step()
    assert quiet() == [["dies"], ["moves"]]


def test_a_host_that_changes_partition_is_marked_at_once_and_a_new_one_is_not(world):
    def marked():
        world.healer.heal(world.assignments, world.now)
        ranges = ask_store(world.store, world.config, 0, ()).stale_ranges
        return {host.host for own in ranges for host in own.hosts}

    process, topic = world.start_worker(), world.config.kafka.samples_topic
    for second in range(0, 70, 2):
        world.now = at(second)
        line = f"raw_gpu,host=n1,vendor=nvidia,index=0 util_pct=90 {world.now}\n"
        world.append(topic, int(second >= 60), line.encode())
        process.step()
        assert second >= 60 or not marked()
    assert marked() == {"n1"}
    heal(world, process)
    assert not marked()


def test_a_restart_does_not_write_an_ended_pod_s_assignment_again(world):
    def stored():
        return world.store.points(Query("assignment", {"task": ["old"]}))

    ended = Assignment(task="old", pod="p", host="n3", start=at(-900), end=at(-600))
    world.assignments = Assignments([*PODS, ended])
    process = world.start_worker()
    send(world, 60)
    settle(world, process)
    process.stop()
    before = stored()
    process = world.start_worker()
    settle(world, process)
    process.stop()
    assert before and stored() == before


def test_a_restarted_worker_does_not_count_a_withdrawn_pod_again_after_healing(world):
    process = world.start_worker()
    send(world, 100)
    settle(world, process)
    process.stop()
    corrected = [PODS[0], replace(PODS[1], task="b")]
    world.assignments, process = Assignments(corrected), world.start_worker()
    process.step()
    world.healer.heal(world.assignments, world.now)
    assert world.rollups() == replay(world.sent, corrected)
    # It now rolls the open windows up again, and reads their old parts back.
    settle(world, process)
    assert world.rollups() == replay(world.sent, corrected)
    # A late sample of such a window still reaches the task.
    world.sent.append(world.sent[-2].replace(b"index=0", b"index=1"))
    world.append(world.config.kafka.samples_topic, 0, world.sent[-1])
    heal(world, process)
    assert world.rollups() == replay(world.sent, corrected)


def test_a_renamed_task_gives_up_its_hours_and_its_findings(world):
    process = world.start_worker()
    send(world, 900, util=0)
    settle(world, process)
    assert {own.subject.task for own in read_findings(world.store, {})} == {"a"}
    renamed = [replace(pod, task="b", end=at(900)) for pod in PODS]
    world.assignments = Assignments(renamed)
    heal(world, process)
    assert world.rollups() == replay(world.sent, renamed)
    assert {pod.task.task for pod in read_entries(world.store, {})} == {"b"}
    assert [(f.subject.kind, f.subject.task) for f in read_findings(world.store, IDLE)] == [
        ("idle", "b")
    ]


@pytest.mark.parametrize("feed", ["", "slurm"])
def test_pods_that_are_dropped_for_their_age_keep_their_figures(world, feed):
    pods = [replace(PODS[0], end=at(30), feed=feed), replace(PODS[1], end=at(50), feed=feed)]
    world.assignments, process = Assignments(pods), world.start_worker()
    send(world, 60)
    settle(world, process)
    for remaining in (pods[1:], []):
        world.assignments = Assignments(remaining)
        heal(world, process)
    assert not states(world) and len(read_entries(world.store, {})) == 2
    assert world.rollups() == replay(world.sent, pods)


def test_a_change_that_the_feed_brings_in_time_needs_no_healing(world):
    def tell(pods, until):
        world.assignments = Assignments(pods).updated({}, {"": at(until)})

    tell(PODS, 30)
    process = world.start_worker()
    send(world, 60)
    settle(world, process, 9)
    tell(ended := [replace(pod, end=at(35), state="done") for pod in PODS], 1000)
    settle(world, process)
    assert not states(world) and world.rollups() == replay(world.sent, ended)


@pytest.mark.parametrize("change", [{"labels": ("team=b",)}, {"user": "u2"}, {"cpus": 4.0}])
def test_a_pod_that_is_only_described_anew_needs_no_healing(world, change):
    process = world.start_worker()
    send(world, 60)
    settle(world, process)
    world.assignments = Assignments(replace(pod, **change) for pod in PODS)
    settle(world, process)
    assert not states(world)


def test_what_kafka_no_longer_has_is_kept_as_lost_and_the_rest_is_healed(world):
    process = world.start_worker()
    send(world, 600)
    settle(world, process)
    world.cut_at = lambda since: at(100) if since < at(100) else 0
    world.assignments = Assignments(PODS[:1])
    heal(world, process)
    (lost,) = (own for own in read_ranges(world.store) if own.state == "lost")
    assert (lost.start, lost.end, lost.hosts[0].host) == (at(0), at(430), "n2")
    gpus = {p.time: p.fields["gpus"] for p in world.store.points(Query("task"))}
    assert (gpus[at(420)], gpus[at(430)]) == (2, 1)
    (run,) = find_runs(world.store, {})
    assert summarise(world.store, run)["stale"] == "lost"


def test_two_ranges_that_are_lost_in_one_round_are_both_kept(world):
    world.cut_at, world.now = lambda since: at(5000), at(6000)
    hosts = (HostKey("", "n1"),)
    late = [StaleRange("late_sample", at(t), at(t + 10), hosts, marked=at(t)) for t in (0, 1000)]
    world.store.write([stale.point() for stale in late])
    world.healer.heal(world.assignments, world.now)
    lost = [(own.state, own.start) for own in read_ranges(world.store)]
    assert lost == [("lost", at(0)), ("lost", at(1000))]


def test_only_a_change_to_windows_that_exist_makes_figures_wrong(world):
    process = world.start_worker()
    send(world, 60)
    settle(world, process)
    unheard = Assignment(task="b", pod="p", host="n9", start=at(0))
    world.assignments = Assignments([*PODS, unheard, replace(PODS[0], task="c")])
    process.step()
    assert [own.task for own in read_ranges(world.store) if own.makes_figures_wrong] == ["c"]


def test_a_finding_that_still_holds_is_never_deleted(world, monkeypatch):
    process = world.start_worker()
    send(world, 900, util=0)
    settle(world, process)
    (raised,) = read_findings(world.store, {})
    deleted, delete = [], world.store.delete
    monkeypatch.setattr(world.store, "delete", lambda query: [deleted.append(query), delete(query)])
    world.assignments = Assignments(replace(pod, start=at(1), end=at(880)) for pod in PODS)
    heal(world, process)
    assert {"task", "finding"} & {query.measurement for query in deleted} == {"task"}
    assert [(f.time, f.closed) for f in read_findings(world.store, IDLE)] == [
        (raised.time, at(880))
    ]
