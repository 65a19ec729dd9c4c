"""Faults to put into a simulated job. Each is given its onset, and a strength from 0 to 1."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from trainmon_agent.wire.vendors import vendor_named
from trainmon_processor.simulator.jobs import Job


class Culprit(NamedTuple):
    """What a finding must name. None is anything."""

    node: int | None = None
    gpu: int | None = None
    port: int | None = None
    nodes: tuple[int, ...] = ()  # if several share the fault


def some_gpu(job: Job) -> tuple[int, int]:
    return int(job.rng.integers(job.shape[1])), int(job.rng.integers(job.shape[2]))


def _stop(job: Job, onset: float) -> None:
    after = job.between(onset)
    job.running[after] = job.sending[after] = job.waiting[after] = 0
    job.written[after], job.disk_busy[after] = 1e5, 0.01
    job.cpu_share[after] = job.cpu_share[after].min(initial=1)


def hang(job: Job, onset: float, strength: float) -> Culprit:
    _stop(job, onset)
    job.waiting[job.between(onset)] = True
    if strength < 0.3:  # one rank never reached the collective
        job.waiting[(job.between(onset), *some_gpu(job))] = False
    return Culprit()


def sleeping_hang(job: Job, onset: float, _strength: float) -> Culprit:
    """The ranks wait on the host, so every card reads 0 % and keeps its memory."""
    _stop(job, onset)
    return Culprit()


def straggler(job: Job, onset: float, strength: float) -> Culprit:
    which = job.rng.choice(["gpu", "gpu", "node", "port"]) if job.shape[1] > 2 else "gpu"
    return _slow_down(job, onset, strength, str(which))


def slow_from_start(job: Job, _onset: float, strength: float) -> Culprit:
    """It holds up even the heaviest stage, or it would never have cost anything."""
    culprit = _slow_down(job, job.training_since, strength, "gpu")
    card = slice(None), culprit.node, culprit.gpu
    job.pace[card] *= job.work[card] / job.work.max(axis=(1, 2))
    job.clock[card] = np.where(job.clock[card] < 1, job.pace[card], 1)
    return culprit


def slow_node(job: Job, onset: float, strength: float) -> Culprit:
    return _slow_down(job, onset, strength, "node")


def _slow_down(job: Job, onset: float, strength: float, which: str) -> Culprit:
    node, gpu = some_gpu(job)
    after, pace = job.between(onset), 1 / (1.25 + 1.25 * strength)
    if which == "port":
        job.sending[after, node, gpu] *= pace * 0.9
        return Culprit(node, port=gpu)
    slow = after, node, slice(None) if which == "node" else gpu
    job.pace[slow] = pace
    if job.rng.random() < 0.5:
        job.clock[slow] = pace
    else:
        job.others_load[slow] = True
    return Culprit(node, None if which == "node" else gpu)


def idle(job: Job, onset: float, strength: float) -> Culprit:
    if strength > 0.5:
        _stop(job, onset)
        if job.shape[1] > 1:  # with its memory held, it would be hung
            job.memory[job.between(onset)] = 0.01 * job.hardware.memory_bytes
    else:
        unused = job.between(onset), slice(None), slice(-1 - int(strength * job.shape[2]), None)
        job.running[unused] = job.waiting[unused] = 0
    return Culprit()


def underused(job: Job, onset: float, strength: float) -> Culprit:
    job.running[job.between(onset)] *= 0.45 - 0.35 * strength
    return Culprit()


def starved(job: Job, onset: float, strength: float) -> Culprit:
    after = job.between(onset)
    fed = (job.seconds / job.rng.uniform(25, 70)) % 1 < 0.55
    job.running[after & ~fed] *= 0.5 * (1 - strength)
    (job.cpu_share if job.rng.random() < 0.5 else job.disk_busy)[after] = 0.98
    return Culprit()


def imbalance(job: Job, _onset: float, strength: float) -> Culprit:
    job.spins = False
    job.work[:, :, : job.shape[2] // 2] *= 0.7 - 0.2 * strength
    return Culprit()


def memory_leak(job: Job, onset: float, strength: float) -> Culprit:
    job.memory += (np.maximum(job.seconds - onset, 0) / 3600 * 2e8 * 10**strength)[:, None, None]
    return Culprit()


def wrong_network(job: Job, _onset: float, strength: float) -> Culprit:
    job.ethernet += job.sending[:, :, 0] * (2e8 + 2e9 * strength)
    job.sending[:] = 0
    return Culprit()


def node_silent(job: Job, onset: float, strength: float) -> Culprit:
    node, _ = some_gpu(job)
    job.reporting[job.between(onset, onset + 90 + 900 * strength), node] = False
    return Culprit(node)


def throttled(job: Job, onset: float, strength: float) -> Culprit:
    node, gpu = some_gpu(job)
    if strength < 0.4:
        job.flags["pcie_width"][job.between(onset), node, gpu] = 8
    else:
        job.flags["throttled"][job.between(onset), node, gpu] = 1
    return Culprit(node, gpu)


def overheated(job: Job, onset: float, strength: float) -> Culprit:
    node, gpu = some_gpu(job)
    headroom = (vendor_named(job.hardware.vendor).max_temp_celsius or 85) - 85
    extra = 30 + 15 * strength + headroom
    job.extra_celsius[job.between(onset), node, gpu] = extra
    return Culprit(node, gpu)


def device_fault(job: Job, onset: float, strength: float) -> Culprit:
    node, gpu = some_gpu(job)
    after = job.between(onset)
    if strength < 0.3 and vendor_named(job.hardware.vendor).logs_xids:
        job.flags["ecc_uncorrected"][after, node, gpu] = 2
    else:
        job.flags["healthy"][after & (job.seconds % 120 < 120 * strength + 10), node, gpu] = 0
    return Culprit(node, gpu)


def link_fault(job: Job, onset: float, strength: float) -> Culprit:
    node, port = some_gpu(job)
    after = job.between(onset)
    if strength < 0.3:
        job.flags["link_bits_per_sec"][after, node, port] /= 2
    else:
        job.flags["port_healthy"][after & (job.seconds % 100 < 120 * strength - 25), node, port] = 0
    return Culprit(node, port=port)


def packet_loss(job: Job, onset: float, strength: float) -> Culprit:
    node, port = some_gpu(job)
    job.drops[job.between(onset), node, port] = 15 * 1000**strength
    return Culprit(node, port=port)


def leftover_process(job: Job, onset: float, strength: float) -> Culprit:
    node, gpu = some_gpu(job)
    _stop(job, onset)
    job.end = onset
    after = job.between(onset)
    job.memory[after] = 0.01 * job.hardware.memory_bytes
    job.memory[after, node, gpu] = (0.15 + 0.7 * strength) * job.hardware.memory_bytes
    return Culprit(node, gpu)


FAULTS: dict[str, Callable[[Job, float, float], Culprit]] = {
    fault.__name__: fault
    for fault in (
        *(hang, straggler, idle, underused, starved, imbalance, memory_leak, wrong_network),
        *(node_silent, throttled, overheated, device_fault, link_fault, packet_loss),
        leftover_process,
    )
}
