"""Show that memory stays flat and answers stay the same, over many calls, activations and threads.

    python -m benchmarks.soak FOLDER [calls] [activations] [threads] [sharing] [unrecorded]

FOLDER comes from `benchmarks.export`. Memory is the process's own, so the parts may run side by side.
"""

from __future__ import annotations

import itertools
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pynvml

from benchmarks.latency import classifier, minilm
from benchmarks.networks import photographs, sentences
from trtkit import LoadOnnx, OnnxRunner, TrtRunner

STAGES = 10
SETTLING_STAGES = 3  # in which buffers and caches fill
FLAT_MEGABYTES = 16
FP16_ERROR = 0.02  # of the largest value


def memory() -> tuple[float, float]:
    """Megabytes on the host and on the GPU."""
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
    own = [process.usedGpuMemory for process in processes if process.pid == os.getpid()]
    if not own:
        sys.exit("The driver does not list this process on GPU 0. In a container, start it with --pid=host.")
    (on_gpu,) = own
    return psutil.Process().memory_info().rss / 2**20, on_gpu / 2**20


def calls(folder: Path) -> Iterator[int]:
    """1,000,000 calls of MobileNetV2: `infer`, `infer_many` and results on the GPU in turn, each bit for bit."""
    feeds = [{"image": photographs(1, 224, seed)} for seed in range(7)]
    with TrtRunner(classifier(folder, "MobileNetV2", 1)) as runner:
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
    cases = [(classifier(folder, "MobileNetV2", 1)(), {"image": photographs(1, 224, 0)})]
    cases.append((minilm(folder)(), sentences([40])[0]))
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
    feeds = sentences(range(4, 104))
    with OnnxRunner(LoadOnnx(folder / "MiniLM.onnx")) as reference:
        (name,) = reference.outputs
        expected = [reference.infer(feed)[name] for feed in feeds]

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
    with TrtRunner(minilm(folder), cuda_graphs=16) as runner, ThreadPoolExecutor(8) as pool:
        for stage in range(STAGES):
            yield sum(pool.map(work, [stage] * 8, range(8)))


def sharing(folder: Path) -> Iterator[int]:
    """4 threads share a ResNet-50, whose residuals make overlapping kernels go wrong, for 50,000 calls, bit for bit."""
    feeds = [{"image": photographs(1, 224, seed)} for seed in range(5)]
    with TrtRunner(classifier(folder, "ResNet50", 1)) as runner, ThreadPoolExecutor(4) as pool:
        (name,) = runner.outputs
        expected = [runner.infer(feed)[name].tobytes() for feed in feeds]
        for _ in range(STAGES):
            results = pool.map(runner.infer, feeds * 1000)
            yield sum(result[name].tobytes() != answer for result, answer in zip(results, itertools.cycle(expected)))


def unrecorded(folder: Path) -> Iterator[int]:
    """50,000 calls of MiniLM at one length with no CUDA graph, as an engine with a loop runs, bit for bit."""
    (feed,) = sentences([40])
    with TrtRunner(minilm(folder), cuda_graphs=0) as runner:
        (name,) = runner.outputs
        expected = runner.infer(feed)[name].tobytes()
        for _ in range(STAGES):
            yield sum(runner.infer(feed)[name].tobytes() != expected for _ in range(5000))


PARTS = {part.__name__: part for part in (calls, activations, threads, sharing, unrecorded)}


def soak(part: str, folder: Path) -> bool:
    run, began = PARTS[part], time.perf_counter()
    print(run.__doc__, flush=True)
    stages = []
    for count in run(folder):
        stages.append((count, *memory()))
        print("  {} wrong; {:.0f} MB on the host, {:.0f} MB on the GPU".format(*stages[-1]), flush=True)
    wrong, host, gpu = np.array(stages).T
    settled = np.array([host, gpu])[:, SETTLING_STAGES - 1 :]
    growth = (settled - np.minimum.accumulate(settled, axis=1)).max()  # a drop must not hide a later rise
    print(f"  in all {sum(wrong):.0f} wrong, {time.perf_counter() - began:.0f} s, growth {growth:.1f} MB")
    return not any(wrong) and growth <= FLAT_MEGABYTES


if __name__ == "__main__":
    pynvml.nvmlInit()
    passed = [soak(part, Path(sys.argv[1])) for part in sys.argv[2:] or PARTS]
    sys.exit(0 if all(passed) else 1)
