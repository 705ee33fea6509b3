"""Stock exporters, pocketrank and dense, side by side in interleaved rounds on this machine.

python benchmarks/speed.py [--only T1,C2] [--seed 0] [--shapes 8] [--threads 1,2]
"""

import json
import os
from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import geometric_mean

import torch
import typer

import pocketrank
import stock
from pocketbench import stats
from pocketbench.accuracy import relative_error
from pocketbench.bench import interleaved_job
from pocketbench.formats import FORMATS
from pocketbench.host import host_runner
from pocketbench.protocol import ModelTask, TensorFile
from pocketrank.backends import BACKENDS, processes
from pocketrank.bundle.running import run_file
from pocketrank.capture.program import capture
from pocketrank.plan.cost import XNNPACK
from pocketrank.plan.ops import Linear, Reshape, Weight
from pocketrank.plan.search import Request, ranked_plans
from workloads import FIXED, Workload, drawn

RUNTIMES = ["onnx", "litert", "executorch"]
SIDE = 512
MATMUL = [Reshape((SIDE, SIDE)), Linear((SIDE, SIDE), Weight((), (), (SIDE, SIDE)))]
ROUNDS = 10


@dataclass
class Row:
    """Median microseconds by contender. `flops` leaves out what padding and merging add."""

    workload: str
    runtime: str
    threads: int
    times: dict[str, float]
    stock_problem: str | None
    flops: int

    def gain(self, ours: str, theirs: str) -> float | None:
        return self.times[theirs] / self.times[ours] if theirs in self.times else None

    def line(self) -> str:
        rate = self.flops / self.times["pocketrank"] / 1e3
        share = rate / (2 * SIDE**3 / self.times["matmul"] / 1e3)
        times = [self.times.get(name) for name in ("stock", "pocketrank", "speed", "dense")]
        cells = [f"{time:,.1f}" if time else "-" for time in times]
        cells[0] = self.stock_problem or cells[0]
        gains = [self.gain("pocketrank", "stock"), self.gain("pocketrank", "dense")]
        cells += [f"{gain:.2f}x" if gain else "-" for gain in gains]
        names = [self.workload, FORMATS[self.runtime].title, str(self.threads)]
        return "| " + " | ".join([*names, *cells, f"{rate:.0f} ({share:.0%})"]) + " |"


def needed_flops(bundle: pocketrank.Bundle, runtime: str, fewest: list[int], log: Path) -> int:
    backend = BACKENDS[runtime]
    ops = processes.in_process(log, backend, backend.read, bundle.file(runtime)).ops
    layers = zip(bundle.manifest.layers, fewest, strict=True)
    added = sum(max(0, layer.plans[runtime].flops - least) for layer, least in layers)
    return sum(2 * op.work for op in ops if op.inner) - added


def stock_problem(
    runtime: str, saved: Path, path: Path, case: tuple[torch.Tensor, torch.Tensor], log: Path
) -> str | None:
    try:
        processes.in_process(log, BACKENDS[runtime], stock.convert, runtime, saved, path)
        (outputs,) = run_file(runtime, path, [case[:1]])
        return "wrong" if relative_error(outputs, [case[1].numpy()]) > 1e-3 else None
    except pocketrank.PocketError:
        return "fails"


def measure(name: str, workload: Workload, folder: Path, thread_counts: list[int]) -> list[Row]:
    torch.manual_seed(0)
    model, x, log = workload.build(), torch.randn(workload.input_shape), processes.new_log()
    bundle = pocketrank.export(model, (x,), folder / "balanced", RUNTIMES)
    fast = pocketrank.export(
        model, (x,), folder / "speed", RUNTIMES, prefer="speed", baseline=False
    )
    unpadded = replace(XNNPACK, rank_multiples=())
    fewest = [
        min(plan.flops for plan in ranked_plans(Request(spec, unpadded, spec.inputs), "size"))
        for spec in (layer.spec for layer in capture(model, (x,)).factorized_layers)
    ]
    torch.save((model, x), folder / "stock.pt")
    with torch.no_grad():
        case = x, model(x)
    inputs = [[TensorFile.write(x.numpy(), folder, "input.bin")]]
    rows = []
    for runtime in RUNTIMES:
        theirs, matmul = (folder / (stem + FORMATS[runtime].suffix) for stem in ("stock", "matmul"))
        matmul.write_bytes(
            processes.in_process(log, BACKENDS[runtime], BACKENDS[runtime].probe, MATMUL)
        )
        files = {"pocketrank": bundle.file(runtime), "speed": fast.file(runtime)}
        if bundle.manifest.file(runtime, "dense"):
            files["dense"] = bundle.file(runtime, "dense")
        problem = stock_problem(runtime, folder / "stock.pt", theirs, case, log)
        files |= {} if problem else {"stock": theirs}
        tasks = [ModelTask(format=runtime, path=str(p), input_sets=inputs) for p in files.values()]
        tasks.append(ModelTask(format=runtime, path=str(matmul)))
        flops = needed_flops(bundle, runtime, fewest, log)
        for threads in thread_counts:
            results = host_runner().run(interleaved_job(tasks, threads, ROUNDS), folder).models
            medians = [stats.percentile(result.rounds_us, 50) for result in results]
            times = dict(zip([*files, "matmul"], medians, strict=True))
            rows.append(Row(name, runtime, threads, times, problem, flops))
            print(rows[-1].line(), flush=True)
    return rows


def summarize(rows: list[Row]) -> None:
    groups = defaultdict(list)
    for row in rows:
        groups[row.threads, row.runtime].append(row)
    for (threads, runtime), group in sorted(groups.items()):
        print(f"\n{FORMATS[runtime].title}, threads: {threads}")
        over_stock = {r.workload: gain for r in group if (gain := r.gain("pocketrank", "stock"))}
        over_dense = {r.workload: gain for r in group if (gain := r.gain("speed", "dense"))}
        for title, prefix in (("T1 to T4", "T"), ("drawn shapes", "R")):
            if gains := [gain for name, gain in over_stock.items() if name.startswith(prefix)]:
                print(f"  {title} against stock, geometric mean: {geometric_mean(gains):.2f}x")
        for title, found in (
            ("against stock", over_stock),
            ("prefer=speed against dense", over_dense),
        ):
            if found:
                worst = min(found, key=found.__getitem__)
                print(f"  worst {title}: {found[worst]:.2f}x ({worst})")


def main(
    only: str = "",
    seed: int = 0,
    shapes: int = 8,
    threads: str = "1,2",
    out: Path = Path("build/speed"),
) -> None:
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)  # The converters import `stock`.
    workloads = FIXED | drawn(seed, shapes)
    workloads = {name: workloads[name] for name in only.split(",")} if only else workloads
    print(f"Median microseconds on {host_runner().name}\n")
    for name, workload in workloads.items():
        print(f"- {name}: {workload.description}")
    print(
        "\n| model | runtime | threads | stock | pocketrank | prefer=speed | dense | "
        "against stock | against dense | GFLOP/s (share of dense matmul) |\n" + "| --- " * 10 + "|"
    )
    counts = [int(count) for count in threads.split(",")]
    rows = [
        row
        for name, workload in workloads.items()
        for row in measure(name, workload, out.resolve() / name, counts)
    ]
    summarize(rows)
    (out / "results.json").write_text(json.dumps(list(map(asdict, rows)), indent=1))


if __name__ == "__main__":
    typer.run(main)
