"""Check the conversion of TensorFlow's ops against TensorFlow, over their attributes. Exits with 1 on a wrong answer.

python -m benchmarks.op_sweep [FAMILY ...] [--match REGEX] [--onnx-only] [--export FOLDER]
python -m benchmarks.op_sweep --replay FOLDER
"""

import argparse
import collections
import concurrent.futures
import os
import re
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.ops.replay import export, replay

PACK = 36
REPLAY_SECONDS = 100


def run_sweep(arguments):
    from benchmarks.ops.packs import FAMILIES, Pack, is_legal, is_numeric, sweep

    total = collections.Counter()
    for family in arguments.families or FAMILIES:
        start = time.perf_counter()
        cases = [one for one in FAMILIES[family]() if re.search(arguments.match, one.name) and is_legal(one)]
        counts = collections.Counter(cases=len(cases))
        for first in range(0, len(cases), PACK):
            some = cases[first : first + PACK]
            wrong, kept = sweep(some, not arguments.onnx_only)
            counts.update(wrong=len(wrong), on_tensorflow=len(kept))
            for word, found in (("WRONG", wrong), ("kept", kept if arguments.verbose else {})):
                for one, why in found.items():
                    print(f"{word} {one.name}: {' '.join(why.split())}", flush=True)
            if arguments.export:
                arguments.export.mkdir(parents=True, exist_ok=True)
                if plain := [one for one in some if is_numeric(one) and one not in wrong and one not in kept]:
                    export(Pack(plain), arguments.export / f"{family}_{first // PACK:02}.npz.xz")
        print(f"{family}: {dict(counts)} in {time.perf_counter() - start:.0f} s", flush=True)
        total.update(counts)
    print(f"in all: {dict(total)}")
    return total["wrong"]


def replay_apart(path):
    """In a process of its own, which TensorRT may crash or hang."""
    command = [sys.executable, "-m", "benchmarks.op_sweep", "--replay", str(path)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=REPLAY_SECONDS)
        failed, text = done.returncode, done.stdout or f"FAILED {path.name} ({done.returncode}): {done.stderr[-600:]}\n"
    except subprocess.TimeoutExpired:
        failed, text = True, f"FAILED {path.name}: no answer in {REPLAY_SECONDS} s\n"
    print(text, end="", flush=True)
    return bool(failed)


def run_replay(path):
    if path.is_file():
        count, faults = replay(path)
        print(*(f"WRONG {fault}" for fault in faults), f"{path.name}: {len(faults)} of {count} wrong", sep="\n")
        return len(faults)
    packs = sorted(path.glob("*.npz.xz")) or sys.exit(f"{path} holds no packs. Write them with --export.")
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failed = sum(pool.map(replay_apart, packs))
    print(f"{failed} of {len(packs)} packs have faults")
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("families", nargs="*")
    parser.add_argument("--match", default="", help="only the cases whose names match")
    parser.add_argument("--onnx-only", action="store_true", help="build no engines")
    parser.add_argument("--verbose", action="store_true", help="also list what stays on TensorFlow")
    parser.add_argument("--export", type=Path, help="write the graphs as ONNX, with feeds and answers")
    parser.add_argument("--replay", type=Path, help="run an export, or one file of it, on the GPU if there is one")
    arguments = parser.parse_args()
    sys.exit(bool(run_replay(arguments.replay) if arguments.replay else run_sweep(arguments)))
