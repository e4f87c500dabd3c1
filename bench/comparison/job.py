"""What a worker is asked to train. It is given as JSON, and names files that ampc made or read."""

from dataclasses import dataclass

# The windows whose results a peer must share with ampc before it is timed.
CHECKED_WINDOWS = 3


@dataclass(frozen=True)
class Job:
    model: str
    heads: int
    batch: int
    accumulate: int
    lr: float
    device: str
    precision: str
    # Three safetensors files: the inputs, the first weights, and ampc's after CHECKED_WINDOWS.
    data: str
    initial: str
    trained: str


@dataclass(frozen=True)
class RealJob:
    architecture: str
    device: str
    precision: str
    step: str  # The folder of the imported model, which the first of ampc's workers writes.
