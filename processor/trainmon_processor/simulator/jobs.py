"""A healthy synchronous training job, including the normal behaviour that can resemble a fault."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainmon_agent.wire.vendors import vendor_named

Array = NDArray[Any]
GIB = 2**30


class Hardware(NamedTuple):
    vendor: str
    model: str
    idle_watts: float
    limit_watts: float
    clock_mhz: float
    memory_bytes: float
    lacks: tuple[str, ...] = ()  # prefixes of the fields that it does not report


_PROFILING = ("sm_active", "tensor", "pcie_tx", "pcie_rx", "nvlink")
_NVIDIA_ONLY = ("mem_util", "power_limit", "sm_clock", "mem_temp", "throttled", "ecc", "pcie")
_BASIC = (*_PROFILING, *_NVIDIA_ONLY)  # which leaves utilisation, memory, power and temperature
H100 = Hardware("nvidia", "NVIDIA H100 80GB HBM3", 115, 700, 1980, 80 * GIB)
HARDWARE = (
    H100,
    Hardware("nvidia", "NVIDIA A100-SXM4-80GB", 65, 400, 1410, 80 * GIB),
    Hardware("nvidia", "Tesla V100-SXM3-32GB", 50, 350, 1590, 32 * GIB, _PROFILING),
    Hardware("nvidia", "NVIDIA A800-SXM4-80GB", 65, 400, 1410, 80 * GIB, _BASIC),
    Hardware("ascend", "910B3", 92, 400, 1800, 64 * GIB, _BASIC),
)


class Job:
    """Each array is by tick, node and, where it applies, device. Faults change them in place."""

    def __init__(
        self,
        rng: np.random.Generator,
        hardware: Hardware,
        nodes: int,
        gpus: int,
        ticks: int,
        interval: float = 10,
        is_under_way: bool = False,
    ) -> None:
        self.rng, self.hardware, self.interval = rng, hardware, interval
        self.shape = shape = ticks, nodes, gpus
        self.seconds = np.arange(ticks) * interval
        # A rank that waits in a collective reads 100 % busy, unless the framework sleeps instead.
        self.spins = vendor_named(hardware.vendor).uses_cuda and rng.random() < 0.75
        self.sm_pct, self.tensor_pct = rng.uniform(50, 88), rng.uniform(25, 55)
        self.noise = rng.uniform(0.005, 0.05)
        self.has_uneven_stages = nodes * gpus >= 8 and rng.random() < 0.25

        self.work = np.broadcast_to(rng.normal(1, 0.015, shape[1:]), shape).copy()  # in a step
        if self.has_uneven_stages:
            self.work.reshape(ticks, -1)[:, -nodes * gpus // 4 :] *= rng.uniform(1.3, 1.6)
        self.pace = np.ones(shape)  # of each GPU, where 1 is full speed
        self.others_load = np.zeros(shape, bool)  # another process has the rest of its time
        self.clock = np.ones(shape)
        self.running = np.ones(shape)  # the share of the time in which it has work
        self.waiting = np.zeros(shape, bool)  # in a collective
        self.sending = np.ones(shape)  # each port, against its usual
        self.memory = np.full(shape, rng.uniform(0.4, 0.9) * hardware.memory_bytes)
        self.extra_celsius = np.zeros(shape)
        self.flags = {
            "healthy": np.ones(shape),
            "throttled": np.zeros(shape),
            "ecc_uncorrected": np.zeros(shape),
            "pcie_width": np.full(shape, 16.0),
            "port_healthy": np.ones(shape),
            "link_bits_per_sec": np.full(shape, 4e11),
        }
        self.drops = (rng.random(shape) < 0.003) * rng.uniform(0, 30, shape)  # the odd burst
        self.cpu_share = np.full(shape[:2], rng.uniform(0.05, 0.5))
        self.disk_busy = np.full(shape[:2], rng.uniform(0.01, 0.4))
        self.written = np.full(shape[:2], 2e5)
        self.ethernet = np.full(shape[:2], rng.uniform(1e5, 5e6))
        self.reporting = np.ones(shape[:2], bool)
        self.end: float | None = None

        self.training_since = 0.0 if is_under_way else self._start_up()
        self._pause(rng.uniform(600, 2400), rng.uniform(20, 150), is_checkpoint=True)
        if rng.random() < 0.6:
            self._pause(rng.uniform(900, 3000), rng.uniform(40, 240), is_checkpoint=False)

    def between(self, start: float, end: float = np.inf) -> Array:
        return (self.seconds >= start) & (self.seconds < end)

    def _start_up(self) -> float:
        rng = self.rng
        loaded = rng.uniform(30, 240)
        joined = loaded + rng.uniform(0, 50)
        warm = joined + rng.choice([0, rng.uniform(30, 180)])
        self.running[self.between(0, joined)] = 0
        self.waiting[self.between(loaded, joined)] = True
        self.running[self.between(joined, warm)] = rng.uniform(0.2, 0.6)
        self.work[self.between(0, warm)] = 1
        self.sending[self.between(0, warm)] = 0
        self.cpu_share[self.between(0, warm)] = rng.uniform(0.3, 1)
        self.disk_busy[self.between(0, loaded)] = rng.uniform(0.3, 1)
        # The allocator's cache fills over the first minutes.
        filled = 1 - 0.1 * np.exp(-np.maximum(self.seconds - warm, 0) / rng.uniform(30, 300))
        self.memory *= (np.minimum(self.seconds / loaded, 1) * filled)[:, None, None]
        return float(warm)

    def _pause(self, every: float, length: float, is_checkpoint: bool) -> None:
        rng = self.rng
        on_first_rank = rng.random() < 0.4
        first = self.training_since + every * rng.uniform(0.3, 1)
        for start in np.arange(first, self.seconds[-1], every):
            during = self.between(start, start + length * rng.uniform(0.8, 1.2))
            self.sending[during] = 0
            self.work[during] = 1
            self.running[during] = 0 if is_checkpoint or on_first_rank else rng.uniform(0.6, 0.9)
            self.waiting[during] = on_first_rank and self.spins
            self.waiting[during, 0, 0] = False
            if is_checkpoint:
                writers = slice(1 if on_first_rank else None)
                self.written[during, writers] = rng.uniform(2e8, 2e9)
                self.disk_busy[during, writers] = 1
            elif on_first_rank:
                self.running[during, 0, 0] = 0.9

    def _noisy(self, levels: Array, scale: float = 1) -> Array:
        """White noise of its own, a wander of its own, and the job's uneven steps."""
        rng, sigma = self.rng, self.noise * scale
        wander = np.zeros(self.shape)
        kicks = rng.normal(0, 0.2 * sigma, self.shape)
        for tick in range(1, len(wander)):
            wander[tick] = 0.9 * wander[tick - 1] + kicks[tick]
        shared = rng.normal(0, sigma, (self.shape[0], 1, 1))
        return np.maximum(levels * (1 + sigma * rng.standard_t(5, self.shape) + wander + shared), 0)

    def readings(self) -> dict[str, Array]:
        """The GPUs' gauges, and `sent`, each port's bytes a second."""
        hardware = self.hardware
        needed = self.work / self.pace
        step = needed.max(axis=(1, 2), keepdims=True)  # the slowest rank sets it
        computing, done = self.running * needed / step, self.running * self.work / step
        drawn = np.where(self.others_load, computing, 0.3 * computing + 0.7 * done)
        in_collective = self.waiting | (self.spins & (self.running >= 0.95))
        util = np.where(in_collective, 100 - self.rng.exponential(0.7, self.shape), 0)
        watts = hardware.idle_watts * (1 + 0.2 * self.waiting)
        watts = self._noisy(watts + (0.9 * hardware.limit_watts - hardware.idle_watts) * drawn)
        sent = self._noisy(self.sending * self.running / step)
        link = self._noisy(self.running / step * self.sending.max(axis=2, keepdims=True))
        return {
            "util_pct": np.maximum(util, np.minimum(self._noisy(96 * computing), 100)).round(),
            "mem_util_pct": self._noisy(45 * done).round(),
            "mem_used_bytes": np.minimum(self.memory, hardware.memory_bytes) // 2**21 * 2**21,
            "power_watts": watts.round(2),
            "temp_celsius": (30 + 40 * watts / hardware.limit_watts + self.extra_celsius).round(),
            "mem_temp_celsius": (38 + 35 * watts / hardware.limit_watts).round(),
            "sm_clock_mhz": (self._noisy(hardware.clock_mhz * self.clock, 0.2) // 15 * 15),
            "sm_active_pct": self._noisy(self.sm_pct * computing + 8 * in_collective).round(2),
            "tensor_active_pct": self._noisy(self.tensor_pct * done).round(2),
            "pcie_tx_bytes_per_sec": (4e9 * sent + 2e7).round(),
            "pcie_rx_bytes_per_sec": (5e9 * sent + 6e7).round(),
            "nvlink_tx_bytes_per_sec": (4e10 * link).round(),
            "nvlink_rx_bytes_per_sec": (4e10 * link).round(),
            "sent": 4e9 * sent * (self.shape[1] > 1),
        }
