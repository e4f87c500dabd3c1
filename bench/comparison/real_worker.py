"""A real architecture in ampc, through the importer, or in PyTorch as it is."""

# mypy: disable-error-code="import-not-found,no-untyped-call"

import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch

import ampc
import ampc.native

from .architectures import ARCHITECTURES, Case
from .job import RealJob
from .torch_peer import TYPES, TorchStepper, place
from .worker import Server, Stepper, serve
from .workloads import CLIP, MICRO_BATCHES, WEIGHT_DECAY

LR = 1e-4
PROFILED_KERNELS = 25


def build(job: RealJob) -> tuple[Case, list[dict[str, Any]]]:
    torch.manual_seed(0)
    architecture = ARCHITECTURES[job.architecture]
    case = architecture.build()
    case.model.train()
    return case, [case.draw(architecture.rows(job.device)) for _ in range(MICRO_BATCHES)]


def trained(model: Any) -> list[Any]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


def import_step(job: RealJob) -> None:
    """The importer holds the loss and each gradient to PyTorch's, on the CPU and on two rows."""
    case, batches = build(job)
    optimizer = torch.optim.AdamW(trained(case.model), LR, weight_decay=WEIGHT_DECAY)
    example = {name: rows[:2] for name, rows in batches[0].items()}
    ampc.from_torch(case.model, example, case.loss, optimizer, clip=CLIP).save(job.step)


class Imported(Stepper):
    version = ampc.native.library().ampc_version().decode()

    def __init__(self, name: str, job: RealJob) -> None:
        if not Path(job.step, "weights.safetensors").exists():
            import_step(job)
        # On the device, as PyTorch's are.
        self.batches = [{n: x.to(job.device) for n, x in each.items()} for each in build(job)[1]]
        rows = ARCHITECTURES[job.architecture].rows(job.device)
        self.job, self.defines = job, {"precision": job.precision, "batch": rows}
        self.trainer = ampc.Trainer(job.step, defines=self.defines, device=job.device)

    @staticmethod
    def can_run(device: str, precision: str) -> bool:
        return True

    def window(self, number: int) -> tuple[list[Any], Any]:
        report = self.trainer.train_window(self.batches[number % MICRO_BATCHES])
        return [report.loss], report.grad_norm

    def wait(self) -> None:
        """`train_window` has waited."""

    def profile(self) -> str:
        self.trainer.close()
        command = [sys.executable, "-m", "ampc", "bench", f"{self.job.step}/model.ir", "--profile"]
        command += ["--device", self.job.device, *(f"-D{n}={v}" for n, v in self.defines.items())]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


class Native(TorchStepper):
    def __init__(self, name: str, job: RealJob) -> None:
        case, batches = build(job)
        model = case.model.to(job.device, memory_format=torch.channels_last)
        windows = [[{n: place(x, job.device) for n, x in batch.items()}] for batch in batches]

        def forward(batch: dict[str, Any]) -> Any:
            is_mixed = job.precision != "f32"
            with torch.autocast(job.device, TYPES[job.precision]) if is_mixed else nullcontext():
                return case.loss(model, batch), None

        super().__init__(name, job.device, job.precision, trained(model), LR, forward, windows)

    def profile(self) -> str:
        with torch.profiler.profile() as profiler:
            self.window(0)
            self.wait()
        order = "self_cpu_time_total" if self.device == "cpu" else "self_device_time_total"
        return str(profiler.key_averages().table(order, PROFILED_KERNELS))


class RealServer(Server):
    trainer: Imported | Native

    def __init__(self, name: str, job: dict[str, Any]) -> None:
        super().__init__(Imported if name == "ampc" else Native, name, RealJob(**job))

    def profile(self) -> str:
        """The last request that it takes."""
        return self.trainer.profile()


if __name__ == "__main__":
    serve(RealServer)
