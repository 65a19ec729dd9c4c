"""Parts: the partial aggregates that the node stage sends to the task stage."""

import zlib

import msgspec

from trainmon_processor.model.assignments import TaskKey

# The features that a part carries for the detectors: of its node, and of each GPU and port held.
PROGRESS_FEATURES = (
    "job_step",
    "job_step_seconds",
    "job_step_age_seconds",
    "job_steps_stopped",
    "job_loss_is_nan",
)
HOST_FEATURES = (
    *("node_cpu_pct", "read_bytes_per_sec", "write_bytes_per_sec", "rdma_bytes_per_sec"),
    # Of the busiest disk and interface.
    *("io_util_pct", "ethernet_tx_bytes_per_sec", "ethernet_rx_bytes_per_sec"),
    "node_cores",
    "cores_used",  # by the task, or by the whole node where the task's use is not measured
    *PROGRESS_FEATURES,
)
GPU_FEATURES = (
    *("util_pct", "mem_util_pct", "sm_active_pct", "tensor_active_pct", "sm_clock_mhz"),
    *("power_watts", "power_limit_watts", "mem_used_bytes", "mem_total_bytes"),
    "nvlink_bytes_per_sec",  # both ways together, as is a port's
    "engine_active_pct",
    "share",  # the task's fraction of the card
    *("hugepages_used", "hugepages_total"),
    *("throttled", "temp_celsius", "peak_flops_pct"),
)
NIC_FEATURES = ("bytes_per_sec",)
FEATURES = HOST_FEATURES, GPU_FEATURES, NIC_FEATURES
FEATURE_TYPE = "<f4"


def partition_of(task: TaskKey, partitions: int) -> int:
    """A task's partition of the parts topic. One worker must get all its parts to merge them."""
    return zlib.crc32(msgspec.json.encode(task)) % partitions


class Part(msgspec.Struct, array_like=True, gc=False):
    """The partial aggregate of one task on one host in one window.

    A second copy replaces the first.
    """

    task: TaskKey
    host: str
    window: int
    samples: int  # the host's, in this window: a part made from fewer is an outdated one
    newest: int  # the time of the newest sample
    totals: bytes  # see Totals.packed
    gpus: str  # their indices, or a slice's `INDEX/giN`, a line each
    nics: str  # their devices
    host_features: bytes
    gpu_features: bytes  # GPU by GPU
    nic_features: bytes
    vendor: str = ""  # of its GPUs; empty if it has none, or they are of several vendors
    ranks: str = ""  # those on each GPU, a line each; empty if none is known
