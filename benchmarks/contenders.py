"""Who runs a job, and with which command."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from benchmarks.catalogue import Job
from benchmarks.machine import cores
from benchmarks.peers.plan import Plan
from benchmarks.store import root
from benchmarks.zoo import model_folder

MODULES = {"daft": "daft_job", "ray": "ray_job", "pool": "pool", "script": "script"}


@dataclass(frozen=True)
class Contender:
    runner: str  # corert, or a key of MODULES
    engine: str = ""
    variant: str = ""  # a peer: plain, tuned, or bf16, which is tuned too. corert: none or cold
    tolerance: float = 0.0

    @property
    def name(self) -> str:
        tolerance = f"{self.tolerance:g}" if self.tolerance else ""
        return "-".join(filter(None, (self.runner, self.engine, self.variant, tolerance)))

    @property
    def is_float32(self) -> bool:
        return not self.tolerance and self.variant != "bf16"


def contenders_for(job: Job, tolerances: Sequence[float]) -> list[Contender]:
    """With a tolerance, the peers may also leave float32."""
    ours = [Contender("corert"), Contender("corert", variant="cold")]
    ours += [Contender("corert", tolerance=tolerance) for tolerance in tolerances]
    peers = [
        Contender(runner, engine, variant)
        for runner in job.runners
        for engine in job.engines
        for variant in (("tuned", "plain") if runner in ("daft", "ray") else ("tuned",))
    ]
    lowered = [
        replace(peer, variant="bf16")
        for peer in peers
        if tolerances
        and (peer.engine, peer.variant) == ("openvino", "tuned")
        and peer.runner != "pool"
    ]
    return ours + peers + lowered


def peer_plan(job: Job, peer: Contender, input: str, output: str, address: str | None) -> Plan:
    return Plan(
        input=input,
        output=output,
        format=job.format,
        kind=job.kind,
        columns=job.columns,
        model=str(model_folder(job.model)),
        engine=peer.engine if peer.is_float32 else f"{peer.engine}-bf16",
        engine_cache=str(root() / "openvino"),
        workers=cores(),
        address=address,
        **asdict(job.plain if peer.variant == "plain" else job.tuned),
    )


def command(
    job: Job, contender: Contender, input: str, output: str, address: str | None
) -> list[str]:
    if contender.runner != "corert":
        plan = peer_plan(job, contender, input, output, address)
        module = f"benchmarks.peers.{MODULES[contender.runner]}"
        return [sys.executable, "-m", module, plan.to_argument()]
    words = [str(Path(sys.executable).with_name("corert")), "score", input, output, "--json"]
    words += ["--model", str(model_folder(job.model))]
    words += ["--task", "embed" if job.kind == "text" else "raw"]
    if job.format != "images":
        words += ["--keep", "id"]
        for column in ["f*"] if job.kind == "table" else job.columns:
            words += ["--column", column]
    if address:
        words += ["--address", address, "--workers", str(cores())]
    if contender.tolerance:
        words += ["--tolerance", str(contender.tolerance)]
    return words
