"""Show that memory stays flat and answers stay the same, over many calls, activations and threads.

    python -m benchmarks.soak FOLDER [calls] [activations] [threads] [sharing] [unrecorded]

FOLDER comes from `benchmarks.export`. Memory is the process's own, so the parts may run side by side.
"""

from __future__ import annotations

import itertools
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pynvml

from benchmarks.latency import classifier, minilm
from benchmarks.networks import photographs, sentences
from trtkit import LoadOnnx, LoadTrtGraph, OnnxRunner, SaveTrtGraph, TrtRunner

STAGES = 10
SETTLING_STAGES = 3  # in which buffers and caches fill
FLAT_MEGABYTES = 16
FP16_ERROR = 0.02  # of the largest value
LENGTHS = np.random.default_rng(0).permutation(range(4, 104)).tolist()  # so that late stages need no larger buffers


def prepare(models: Path, folder: Path) -> None:
    """In a process of its own, so that the watched one holds only what a server would."""
    for name in ("MobileNetV2", "ResNet50"):
        SaveTrtGraph(classifier(models, name, 1), folder / name)()
    SaveTrtGraph(minilm(models), folder / "MiniLM")()
    with OnnxRunner(LoadOnnx(models / "MiniLM.onnx")) as reference:
        np.savez(
            folder / "answers.npz",
            *(answer for feed in sentences(LENGTHS) for answer in reference.infer(feed).values()),
        )


def memory() -> tuple[float, float, float]:
    """Megabytes: resident on the host, allocated on its heap, and on the GPU."""
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    own = [process.usedGpuMemory for process in processes if process.pid == os.getpid()]
    if not own:
        sys.exit("The driver does not list this process on GPU 0. In a container, start it with --pid=host.")
    (on_gpu,), heap = own, psutil.heap_info()
    return psutil.Process().memory_info().rss / 2**20, (heap.heap_used + heap.mmap_used) / 2**20, on_gpu / 2**20


def calls(folder: Path) -> Iterator[int]:
    """1,000,000 calls of MobileNetV2: `infer`, `infer_many` and results on the GPU in turn, each bit for bit."""
    feeds = [{"image": photographs(1, 224, seed)} for seed in range(7)]
    with TrtRunner(LoadTrtGraph(folder / "MobileNetV2")) as runner:
        (name,) = runner.outputs
        expected = [runner.infer(feed)[name].tobytes() for feed in feeds]
        assert len(set(expected)) == len(feeds)
        ways = {
            25_000: lambda some: map(runner.infer, some),
            70_000: runner.infer_many,
            5_000: lambda some: runner.infer_many(some, on_gpu=True),
        }
        for _ in range(STAGES):
            yield sum(
                np.asarray(result[name]).tobytes() != answer
                for count, run in ways.items()
                for result, answer in zip(
                    run(itertools.islice(itertools.cycle(feeds), count)), itertools.cycle(expected)
                )
            )


def activations(folder: Path) -> Iterator[int]:
    """200 activations, of MobileNetV2 and MiniLM in turn. Half end in an interrupt, with a call in flight."""
    cases = [(LoadTrtGraph(folder / "MobileNetV2")(), {"image": photographs(1, 224, 0)})]
    cases.append((LoadTrtGraph(folder / "MiniLM")(), sentences([40])[0]))
    answers: list[set[bytes]] = [set(), set()]
    for _ in range(STAGES):
        for turn, (index, (graph, feed)) in itertools.product(range(100 // STAGES), enumerate(cases)):
            try:
                with TrtRunner(graph) as runner:
                    runner.warm_up(feed)
                    answers[index].add(b"".join(array.tobytes() for array in runner.infer(feed).values()))
                    runner.infer(runner.pinned_inputs(), on_gpu=True)
                    next(unfinished := runner.infer_many([feed] * 3))
                    if turn % 2:
                        raise KeyboardInterrupt(unfinished)
            except KeyboardInterrupt as interrupt:
                if not interrupt.args:
                    raise
        yield sum(len(seen) - 1 for seen in answers)


def threads(folder: Path) -> Iterator[int]:
    """8 threads share a MiniLM, for 100,000 calls at 100 new lengths, with 16 CUDA graphs and traffic that shifts."""
    feeds, expected = sentences(LENGTHS), list(np.load(folder / "answers.npz").values())

    def work(stage: int, thread: int) -> int:
        random = np.random.default_rng([stage, thread])
        popular = (stage * 16 + random.integers(16, size=1250)) % len(feeds)
        order = np.where(random.random(1250) < 0.7, popular, random.integers(len(feeds), size=1250))
        chosen = (feeds[index] for index in order)
        results = runner.infer_many(chosen, on_gpu=thread == 0) if thread < 2 else map(runner.infer, chosen)
        return sum(
            not np.abs(np.asarray(result[name]) - expected[index]).max() <= limits[index]
            for index, result in zip(order, results, strict=True)
        )

    limits = [FP16_ERROR * np.abs(answer).max() for answer in expected]
    with TrtRunner(LoadTrtGraph(folder / "MiniLM"), cuda_graphs=16) as runner, ThreadPoolExecutor(8) as pool:
        (name,) = runner.outputs
        for stage in range(STAGES):
            yield sum(pool.map(work, [stage] * 8, range(8)))


def sharing(folder: Path) -> Iterator[int]:
    """4 threads share a ResNet-50, whose residuals make overlapping kernels go wrong, for 50,000 calls, bit for bit."""
    feeds = [{"image": photographs(1, 224, seed)} for seed in range(5)]
    with TrtRunner(LoadTrtGraph(folder / "ResNet50")) as runner, ThreadPoolExecutor(4) as pool:
        (name,) = runner.outputs
        expected = [runner.infer(feed)[name].tobytes() for feed in feeds]
        for _ in range(STAGES):
            results = pool.map(runner.infer, feeds * 1000)
            yield sum(result[name].tobytes() != answer for result, answer in zip(results, itertools.cycle(expected)))


def unrecorded(folder: Path) -> Iterator[int]:
    """50,000 calls of MiniLM at one length with no CUDA graph, as an engine with a loop runs, bit for bit."""
    (feed,) = sentences([40])
    with TrtRunner(LoadTrtGraph(folder / "MiniLM"), cuda_graphs=0) as runner:
        (name,) = runner.outputs
        expected = runner.infer(feed)[name].tobytes()
        for _ in range(STAGES):
            yield sum(runner.infer(feed)[name].tobytes() != expected for _ in range(5000))


PARTS = {part.__name__: part for part in (calls, activations, threads, sharing, unrecorded)}


def rise(megabytes: np.ndarray) -> float:
    """From any settled stage to a later one, so that a drop hides nothing."""
    settled = megabytes[SETTLING_STAGES - 1 :]
    return (settled - np.minimum.accumulate(settled)).max()


def soak(part: str, folder: Path) -> bool:
    run, began = PARTS[part], time.perf_counter()
    print(run.__doc__, flush=True)
    stages = []
    for count in run(folder):
        stages.append((count, *memory()))
        print("  {} wrong; {:.0f} MB resident, {:.0f} on the heap, {:.0f} on the GPU".format(*stages[-1]), flush=True)
    wrong, resident, heap, gpu = np.array(stages).T
    # A context and its replacement briefly live side by side, so the heap counts by its lowest of three stages.
    floor = np.lib.stride_tricks.sliding_window_view(heap, 3).min(axis=1)
    growth = np.array([rise(resident), rise(floor), rise(gpu)])
    print(f"  in all {sum(wrong):.0f} wrong, {time.perf_counter() - began:.0f} s, growth {growth.round(1)} MB")
    return not any(wrong) and growth.max() <= FLAT_MEGABYTES


if __name__ == "__main__":
    pynvml.nvmlInit()
    with tempfile.TemporaryDirectory() as saved:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
            apart.submit(prepare, Path(sys.argv[1]), Path(saved)).result()
        passed = [soak(part, Path(saved)) for part in sys.argv[2:] or PARTS]
    sys.exit(0 if all(passed) else 1)
