"""Rules worth seeing in small cases, and those that the brute force does not cover."""

from tests.helpers import SECOND, assert_has, at
from trainmon_agent.wire.lineprotocol import Point
from trainmon_processor.findings.pipeline import Pipeline
from trainmon_processor.model.assignments import Assignment, Assignments
from trainmon_processor.model.ledger import Ledger
from trainmon_processor.rollup.node_stage import NodeStage
from trainmon_processor.rollup.samples import to_sample
from trainmon_processor.rollup.task_stage import TaskStage, merge_parts
from trainmon_processor.rollup.timeline import NO_OFFSET

WINDOW = 10 * SECOND


def gpu(seconds, host="n1", index="0", uuid=None, offset=0, **fields):
    tags = {"host": host, "vendor": "nvidia", "index": index} | ({"uuid": uuid} if uuid else {})
    return to_sample(Point("raw_gpu", tags, fields, at(seconds)), offset)


def other(measurement, tags, seconds, **fields):
    return to_sample(Point(measurement, {"host": "n1"} | tags, fields, at(seconds)))


def pod(task="a", host="n1", start=0, end=None, **keys):
    return Assignment(task=task, pod="p", host=host, start=at(start), end=end and at(end), **keys)


def roll_up(measurement, samples, *records):
    pipeline = Pipeline(WINDOW)
    pipeline.add(samples)
    points = pipeline.close_before(at(1000), Assignments(records))
    return [point.fields for point in points if point.measurement == measurement]


def test_counter_reset_leaves_a_gap_not_a_spike():
    samples = [gpu(s, pcie_tx_bytes=v) for s, v in ((0, 500), (10, 600), (20, 5), (30, 25))]
    assert [f.get("pcie_tx_bytes_per_sec") for f in roll_up("gpu", samples)] == [None, 10, None, 2]


def test_no_rate_spans_two_gpus_that_had_the_same_index():
    samples = [gpu(0, uuid="GPU-a", pcie_tx_bytes=1), gpu(10, uuid="GPU-b", pcie_tx_bytes=9**9)]
    assert "pcie_tx_bytes_per_sec" not in roll_up("gpu", samples)[1]


def test_a_gpu_that_loses_its_uuid_stays_with_its_task():
    samples = [gpu(0, uuid="GPU-a", healthy=1), gpu(10, healthy=0)]
    assert_has(roll_up("gpu", samples, pod(gpus=("GPU-a",)))[1], healthy=0, task="a")


def test_a_line_split_in_two_is_one_sample():
    (fields,) = roll_up("gpu", [gpu(0, util_pct=10), gpu(0, power_watts=5), gpu(1, util_pct=30)])
    assert_has(fields, util_pct=20, power_watts=5)


def test_gpus_that_only_the_node_knows_are_counted_and_never_mean_all():
    samples = [gpu(0, util_pct=99), other("raw_pod", {"pod": "p"}, 0, mem_used_bytes=1)]
    (task,) = roll_up("task", samples, pod(gpus=(), gpus_unknown=True, gpu_count=2))
    assert_has(task, gpus=2, gpus_reporting=0, gpu_util_pct=None)


def test_energy_counts_only_the_time_held_and_memory_keeps_its_peak():
    samples = [
        gpu(s, power_watts=100, mem_used_bytes=used) for s, used in ((5, 99), (7, 2), (8, 8))
    ]
    (task,) = roll_up("task", samples, pod(start=6))
    assert_has(task, gpu_energy_joules=400, gpu_reporting_seconds=4, gpu_mem_peak_bytes=8)


def test_a_nodes_disk_traffic_leaves_out_what_repeats_a_disk():
    names = ("sda", "sda1", "dm-0")
    samples = [other("raw_disk", {"device": d}, s, reads=s) for s in (0, 5) for d in names]
    assert roll_up("node", samples)[0]["disk_reads_per_sec"] == 1


def test_a_source_has_a_point_only_while_it_fails():
    samples = [
        other("raw_source", {"source": "nvidia"}, 0, ok=1),
        other("raw_source", {"source": "nvidia"}, 10, ok=0, error="driver not loaded"),
    ]
    assert roll_up("node_source", samples) == [{"ok": 0, "error": "driver not loaded"}]


def test_healthy_ports_do_not_vouch_for_a_node_whose_gpus_cannot_be_read():
    samples = [other("raw_nic", {"device": "ib0", "port": "1"}, s, healthy=1) for s in (0, 10, 20)]
    samples += [other("raw_source", {"source": "nvidia"}, s, ok=0) for s in (10, 20)]
    samples.append(gpu(20, healthy=0))
    assert [node.get("healthy") for node in roll_up("node", samples)] == [1, None, 0]


def test_a_port_on_a_chip_goes_with_its_chip():
    samples = [
        other(
            "raw_nic",
            {"device": f"hccn{chip}", "port": "1", "npu_index": str(chip)},
            s,
            tx_bytes=s * 10**chip,
        )
        for s in (0, 5)
        for chip in range(3)
    ]
    tasks = roll_up("task", samples, pod("a", gpus=("0", "2")), pod("b", gpus=("1",)))
    assert [(t["rdma_tx_bytes_per_sec"], t["rdma_shared"]) for t in tasks] == [(101, 0), (10, 0)]


def test_a_sliced_card_is_one_gpu_with_its_slices_activity():
    slices = [
        other("raw_mig", {"vendor": "nvidia", "index": "0", "instance": i}, 0, sm_active_pct=50)
        for i in "12"
    ]
    samples = [gpu(0, power_watts=300), *slices]
    assert_has(
        roll_up("task", samples, pod())[0], gpus=1, gpu_power_watts=300, gpu_sm_active_pct=50
    )
    assert len(roll_up("gpu_mig", samples)) == 2


def test_an_event_is_never_late_and_counts_once():
    event = other("raw_event", {"kind": "xid", "code": "79", "bus_id": "b"}, 3, count=2)
    stage = NodeStage(WINDOW, 0)
    stage.add([gpu(100)], Assignments(), 0)
    (point,) = stage.add([event], Assignments(), 0).roll_up()[0]
    assert (point.measurement, point.time, point.fields) == ("event", at(3), {"count": 2})
    assert len(roll_up("event", [event, event])) == 1


def test_the_ledger_withdraws_only_pods_that_never_ended():
    ledger, stays = Ledger(WINDOW), pod(host="n0")
    ledger.update(Assignments([stays, pod(host="n1", end=15), pod(host="n2")]), at(10), at(16))
    (point,) = ledger.update(Assignments([stays]), at(10), at(17))
    assert point.tags["host"] == "n2" and '"records":[]' in point.fields["entry"]


def gpu_times(output):
    return [(p.tags["host"], p.time) for p in output.roll_up()[0] if p.measurement == "gpu"]


def test_a_window_closes_by_its_own_hosts_samples_after_the_grace():
    stage, nobody = NodeStage(WINDOW, 3 * SECOND), Assignments()
    assert not stage.add([gpu(5), gpu(12.9), gpu(9999, host="fast")], nobody, 0).roll_up()[0]
    assert gpu_times(stage.add([gpu(13)], nobody, 0)) == [("n1", at(0))]
    assert not stage.add([gpu(9)], nobody, 0).roll_up()[0]
    assert stage.late_samples == 1


def test_a_timeout_flushes_a_window_without_closing_it():
    stage, nobody = NodeStage(WINDOW, 0), Assignments()
    stage.add([gpu(1, util_pct=10)], nobody, now=0)
    assert not stage.expire(nobody, now=9).roll_up()[0]
    assert stage.expire(nobody, now=11).roll_up()[0][0].fields["util_pct"] == 10
    assert not stage.expire(nobody, now=12).roll_up()[0]
    assert (
        stage.add([gpu(2, util_pct=30), gpu(10)], nobody, 13).roll_up()[0][0].fields["util_pct"]
        == 20
    )


def test_the_commit_keeps_the_last_few_readings_until_the_host_is_forgotten():
    stage, nobody = NodeStage(WINDOW, 0), Assignments()
    for offset in range(10):
        stage.add([gpu(10 * offset, offset=offset, pcie_tx_bytes=offset)], nobody, now=0)
    assert stage.oldest_needed_offset() == 2
    stage.expire(nobody, now=331)
    assert (stage.oldest_needed_offset(), stage.forgotten_through) == (NO_OFFSET, 9)


def test_a_forgotten_host_rebuilt_in_part_is_not_written_again():
    stage = NodeStage(WINDOW, 0)
    stage.rebuild([gpu(1, offset=5), gpu(1, host="n2", offset=6)], now=0)
    stage.forget_through(5)
    assert gpu_times(stage.expire(Assignments(), now=99)) == [("n2", at(0))]


def test_a_task_is_written_when_complete_or_overdue_and_dropped_windows_are_read_again():
    assignments = Assignments([pod(host="n1"), pod(host="n2")])
    nodes = NodeStage(WINDOW, 0)
    nodes.add([gpu(0, host, util_pct=10) for host in ("n1", "n2")], assignments, 0)
    first, second = nodes.close_before(at(10), assignments).roll_up()[1]

    tasks = TaskStage(WINDOW)
    tasks.add([first], now=0, offset=7)
    assert not tasks.take_due(assignments, now=9) and tasks.oldest_needed_offset() == 7
    assert merge_parts(tasks.take_due(assignments, now=11))[0].fields["pods_reporting"] == 1
    assert not tasks.lacks_history(second)
    tasks.add([second], now=12)
    assert merge_parts(tasks.take_due(assignments, now=12))[0].fields["pods_reporting"] == 2
    tasks.take_due(assignments, now=999)
    assert tasks.lacks_history(second)


def test_a_backlog_holds_only_each_tasks_last_windows_although_the_clock_stands_still():
    assignments = Assignments([pod(), pod("behind", "n2")])
    nodes, tasks = NodeStage(WINDOW, 0), TaskStage(WINDOW)
    samples = [gpu(0, "n2", util_pct=10), *(gpu(10 * tick, util_pct=10) for tick in range(6))]
    closed = nodes.add(samples, assignments, 0)
    closed.extend(nodes.close_before(at(60), assignments))
    parts = sorted(closed.roll_up()[1], key=lambda part: part.window)
    for part in parts:
        tasks.add([part], now=0)
        assert len(tasks.take_due(assignments, now=0)) == 1
    held = [(part.task.task, part.window) for part in parts if not tasks.lacks_history(part)]
    assert held == [("behind", at(0)), ("a", at(40)), ("a", at(50))]
