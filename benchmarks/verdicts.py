"""Check that the default `Comparator` passes correct conversions of trained models, and fails planted faults.

    python -m benchmarks.verdicts FOLDER [NAME ...] [--keep RESULTS]

FOLDER comes from `benchmarks.trained_export`. The reference is ONNX Runtime in FP32. Faulty models run there too,
which saves their builds, and are judged at each precision's tolerance. The exit status is 1 if a conversion fails.
"""

from __future__ import annotations

import argparse
import itertools
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.faults import Results, all_wrong, faulty_models, made_tiny
from trtkit import Comparator, Comparison, CpuRunner, CreateTrtGraph, DataLoader, OnnxRunner, TrtRunner, has_gpu
from trtkit.compare.allowance import default_allowance

PRECISIONS = ("FP32", "TF32", "FP16")
KINDS = {
    "colours": "swapped colours",
    "channel": "swapped channels",
    "weight": "shuffled weight",
    "bias": "missing bias",
    "tiny": "wrong at 1e-6",
}
PLACES = 5
ERROR_BANDS = (0, 1e-4, 1e-3, 1e-2, 2e-2, np.inf)


@dataclass
class Conversion:
    verdict: Comparison
    worst_use: float
    mean_use: float
    error: float

    def __str__(self) -> str:
        return f"{'pass' if self.verdict else '**FAIL**'} {self.worst_use:.1%} / {self.mean_use:.1%}"


@dataclass
class Planted:
    kind: str
    place: str
    error: float
    missed_at: list[str]


@dataclass
class Findings:
    name: str
    real: dict[str, Conversion] = field(default_factory=dict)
    noise: dict[str, Conversion] = field(default_factory=dict)
    faults: list[Planted] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def pairs(reference: Results, candidate: Results) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for expected, actual in zip(reference, candidate, strict=True):
        yield from ((expected[name].astype(np.float64), actual[name].astype(np.float64)) for name in expected)


def relative_error(reference: Results, candidate: Results) -> float:
    """The L2 error as a share of the reference's norm, for the worst output of any feed."""
    return float(np.max([np.linalg.norm(b - a) / np.linalg.norm(a) for a, b in pairs(reference, candidate)]))


def judge_conversion(reference: Results, candidate: Results, precision: str) -> Conversion:
    uses = [np.abs(b - a) / default_allowance(a, precision) for a, b in pairs(reference, candidate)]
    worst, mean = np.max([(use.max(), use.mean()) for use in uses], axis=0)
    verdict = Comparator().compare(reference, candidate, precision=precision)
    return Conversion(verdict, worst, mean, relative_error(reference, candidate))


def judge_fault(kind: str, place: str, reference: Results, faulty: Results) -> Planted:
    missed_at = [precision for precision in PRECISIONS if Comparator().compare(reference, faulty, precision=precision)]
    return Planted(kind, place, relative_error(reference, faulty), missed_at)


def measure(folder: Path, runner_type: Any, keep: Path | None) -> Findings:
    found, model = Findings(folder.name), onnx.load(folder / "model.onnx")
    feeds = [dict(np.load(path)) for path in sorted(folder.glob("feed*.npz"))]

    def kept(case: str, results: Iterable[dict[str, np.ndarray]]) -> Results:
        results = list(results)
        if keep:
            (keep / folder.name).mkdir(parents=True, exist_ok=True)
            arrays = {f"{index}/{name}": each[name] for index, each in enumerate(results) for name in each}
            np.savez(keep / folder.name / f"{case}.npz", **arrays)
        return results

    def plant(kind: str, place: str, right: Results, results: Iterable[dict[str, np.ndarray]]) -> None:
        case = f"fault_{kind}_{sum(fault.kind == kind for fault in found.faults)}"
        found.faults.append(judge_fault(kind, place, right, kept(case, results)))

    with OnnxRunner(model) as runner:
        noise = list(DataLoader(inputs=runner.inputs))
        reference = kept("reference", runner.infer_many(feeds))
        noise_reference = kept("noise_reference", runner.infer_many(noise))
    for precision in PRECISIONS:
        graph = CreateTrtGraph(model, precision=precision)()
        if ops := [fallback.op for fallback in graph.report.fallbacks]:
            found.notes.append(f"{precision}: {len(ops)} nodes run outside the engines: {', '.join(sorted(set(ops)))}")
        with runner_type(graph) as runner:
            # As in `Comparator.run`, the arithmetic really in use sets the tolerance.
            results = kept(precision, runner.infer_many(feeds))
            found.real[precision] = judge_conversion(reference, results, runner.precision)
            results = kept(f"noise_{precision}", runner.infer_many(noise))
            found.noise[precision] = judge_conversion(noise_reference, results, runner.precision)
            if runner.precision != precision:
                found.notes.append(f"{precision} runs, and is judged, as {runner.precision}")
    for kind, place, faulty in faulty_models(model, PLACES):
        with OnnxRunner(faulty) as runner:
            plant(kind, place, reference, runner.infer_many(feeds))
    tiny = kept("tiny_reference", made_tiny(reference, reference))
    for how, results in all_wrong(tiny).items():
        plant("tiny", how, tiny, results)
    return found


def table(title: str, header: list[str], rows: Iterable[list[object]]) -> None:
    print(f"\n{title}\n")
    for row in [header, ["---"] * len(header), *rows]:
        print(f"| {' | '.join(map(str, row))} |")


def caught(faults: list[Planted]) -> str:
    counts = (sum(precision not in fault.missed_at for fault in faults) for precision in PRECISIONS)
    return f"{', '.join(map(str, counts))} of {len(faults)}" if faults else "-"


def report(findings: list[Findings]) -> None:
    table(
        "Correct conversions, with the share of its limit that the worst element / the mean uses:",
        ["model", *PRECISIONS, *(f"{precision}, noise" for precision in PRECISIONS), "FP16's L2 error"],
        ([f.name, *f.real.values(), *f.noise.values(), f"{f.real['FP16'].error:.2%}"] for f in findings),
    )
    groups = {f.name: f.faults for f in findings} | {"all": [fault for f in findings for fault in f.faults]}
    table(
        f"Faults caught at the tolerance for {', '.join(PRECISIONS)}:",
        ["model", *KINDS.values()],
        ([name, *(caught([m for m in faults if m.kind == kind]) for kind in KINDS)] for name, faults in groups.items()),
    )
    table(
        "The same, by how much the fault changes the outputs:",
        ["L2 error", "caught"],
        (
            [f"{100 * low:g}% to {100 * high:g}%", caught([m for m in groups["all"] if low <= m.error < high])]
            for low, high in itertools.pairwise(ERROR_BANDS)
        ),
    )
    misses = [(f, fault, fault.error / f.real["FP16"].error) for f in findings for fault in f.faults if fault.missed_at]
    table(
        "Faults missed:",
        ["model", "fault", "place", "L2 error", "times FP16's", "missed at"],
        (
            [f.name, KINDS[m.kind], f"`{m.place}`", f"{m.error:.3%}", f"{times:.1f}", ", ".join(m.missed_at)]
            for f, m, times in misses
        ),
    )
    print()
    for f in findings:
        cases = f.real | {f"{precision}, noise": conversion for precision, conversion in f.noise.items()}
        for note in f.notes + [f"{case}: {c.verdict.failures[0]}" for case, c in cases.items() if not c.verdict]:
            print(f"- {f.name}, {note}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="the models to run; by default all")
    parser.add_argument("--keep", type=Path, metavar="RESULTS", help="save all outputs as RESULTS/MODEL/CASE.npz")
    options = parser.parse_args()
    known = sorted(path.parent.name for path in options.folder.glob("*/model.onnx"))
    names = options.names or known
    if not names or not set(names) <= set(known):
        parser.error(f"{options.folder} holds {', '.join(known) or 'no models'}")
    runner_type = TrtRunner if has_gpu() else CpuRunner
    print(f"Conversions run on {runner_type.__name__}, against OnnxRunner. Faulty models run on OnnxRunner.")
    findings = [measure(options.folder / name, runner_type, options.keep) for name in names]
    report(findings)
    sys.exit(0 if all(c.verdict for f in findings for c in [*f.real.values(), *f.noise.values()]) else 1)
