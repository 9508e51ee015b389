"""The flags that commands share. Each is stored under the name of the option of the public API that it stands for."""

from __future__ import annotations

from typing import Any, NamedTuple

from trtkit.cli import values
from trtkit.cli.values import named


class Flag:
    """The arguments of `add_argument`."""

    def __init__(self, spellings: str, metavar: str | tuple[str, ...] | None, help: str, **settings: Any) -> None:
        self.spellings = spellings.split()
        self.name = self.spellings[-1]
        self.option: str = settings.get("dest", self.name.lstrip("-").replace("-", "_"))
        self.settings = {"help": help} | ({"metavar": metavar} if metavar else {"action": "store_true"}) | settings
        self.takes_numbers = "nargs" in settings and settings.get("type") in (int, float)


class Group(NamedTuple):
    title: str
    flags: tuple[Flag, ...]

    @property
    def options(self) -> list[str]:
        return [flag.option for flag in self.flags]

    def without(self, *options: str) -> Group:
        return Group(self.title, tuple(flag for flag in self.flags if flag.option not in options))


def group(title: str, *flags: Flag) -> Group:
    return Group(title, flags)


def several(spellings: str, metavar: str, help: str, **settings: Any) -> Flag:
    """It takes one value or more, and may be repeated."""
    return Flag(spellings, metavar, help, nargs="+", action="extend", **settings)


def by_name(spellings: str, metavar: str, help: str, **settings: Any) -> Flag:
    """It takes one `NAME=VALUE`, and may be repeated."""
    return Flag(spellings, metavar, help, action="append", **settings)


GENERAL = group(
    "general",
    Flag("--json", None, "print one JSON document, for an error too, and nothing else"),
    Flag("--script", None, "print the same as Python, instead of running it"),
    Flag("--install", None, "install a missing extra with pip; or set TRTKIT_AUTO_INSTALL=1"),
    Flag("-v --verbose", None, "show TensorFlow's log, and an error's traceback"),
)
FORCE = Flag("-f --force", None, "replace outputs that exist")
LOADING = group(
    "reading the model",
    several("--inputs", "NAME", "cut an ONNX model, a frozen graph or a checkpoint at these tensors"),
    several("--outputs", "NAME", "the tensors to compute, likewise"),
    Flag("--signature", "NAME", "a SavedModel's signature"),
    several("--tags", "TAG", "a SavedModel's tags"),
    by_name(
        "--constant",
        "NAME=VALUE",
        "fix a placeholder",
        dest="constants",
        type=named(values.literal, "is_training=false or scale=[1,2]"),
    ),
    Flag("--dropout", "remove|keep", "for dropout that nothing turns off", choices=("remove", "keep")),
    Flag("--external-data-dir", "FOLDER", "where an ONNX model's weights lie, if not beside it"),
)
CONVERTING = group(
    "converting",
    Flag("-p --precision", "NAME", "FP32, TF32, FP16, BF16, INT8 or FP8 (FP32; for tune, FP16)", action="append"),
    by_name(
        "--shape",
        "NAME=SHAPE",
        "such as image=1x3x224x224, or NAME=MIN:OPT:MAX; repeat it for more inputs or more shapes",
        dest="input_shapes",
        type=named(values.shape_or_range, "image=1x3x224x224, or ids=1x8:1x128:4x512 for a range"),
    ),
    several("--keep-fp32", "PATTERN", "op types or node names to keep in FP32"),
    several("--keep-fp16", "PATTERN", "those not to quantise"),
    Flag("--calibration", "NAME", "max, percentile, entropy or mse"),
    Flag("--scales", "FILE", "read the calibration from here"),
    Flag("--save-scales", "FILE", "write it here"),
    several("--exclude", "PATTERN", "op types or node names to keep out of TensorRT"),
    Flag("--minimum-segment-size", "N", "smaller islands stay out of TensorRT (3)", type=int),
    Flag("--no-lower", None, "turn the rewrites for TensorRT off", dest="lower", action="store_false"),
    Flag("--on-new-shape", "build|error", "for a shape outside those planned (build)", choices=("build", "error")),
    Flag("--build-timeout", "SECONDS", "after which a build counts as hung", type=float),
    Flag("--no-cache", None, "neither read nor write the engine cache", dest="cache", action="store_false"),
    several("--plugins", "LIBRARY", "shared libraries of TensorRT plugins"),
)
IMAGES = group(
    "images in --data",
    Flag("--image-size", ("H", "W"), "where the model leaves it open", dest="size", type=int, nargs=2),
    Flag("--image-range", ("LOW", "HIGH"), "what black and white become", dest="value_range", type=float, nargs=2),
    Flag("--mean", "X", "subtracted after that; one number, or one for each channel", type=float, nargs="+"),
    Flag("--std", "X", "divided by after that", type=float, nargs="+"),
)
SAMPLES = group(
    "data",
    several("-d --data", "PATH", "feeds: .npz, .npy, .json or .jsonl files, images, or folders of them"),
    by_name(
        "--value",
        "NAME=VALUE",
        "an input's exact value, beside images or noise",
        dest="values",
        type=named(values.literal, "mask=1 or size=[2,3]"),
    ),
)
NOISE = group(
    "noise, without --data",
    Flag("-n --iterations", "N", "how many feeds (3)", type=int),
    Flag("--seed", "N", "which feeds (0)", type=int),
    by_name("--range", "NAME=LOW:HIGH", "an input's values", dest="ranges", type=named(values.bounds, "ids=0:30000")),
    Flag("--edge-cases", None, "add flat, zero and extreme feeds, and the ends of shape ranges"),
)
_LIMIT = named(float, "1e-3, or logits=1e-3", optional=True)
JUDGING = group(
    "judging; by default NaN, Inf, a tolerance for the precision, and detections as sets",
    by_name("--atol", "[NAME=]X", "the absolute tolerance, for all outputs or one", type=_LIMIT),
    by_name("--rtol", "[NAME=]X", "the relative tolerance", type=_LIMIT),
    Flag("--cosine", "MIN", "judge by cosine similarity instead", type=float),
    Flag("--top-k", "K", "judge by the places of the K largest values instead", type=int),
)
RUNNER = Flag(
    "--runner",
    "trt|cpu",
    "run converted graphs on the GPU, or emulate them; by default trt if there is a GPU",
    type=str.lower,
    choices=("trt", "cpu"),
)
DEVICE = Flag("--device", "N", "which GPU runs them (0)", type=int)
TRITON = group(
    "serving with Triton",
    Flag("--triton", "REPOSITORY", "add the graph to this model repository, as a new version"),
    Flag("--name", "NAME", "its name there; by default the model's"),
    Flag("--triton-version", "N", "by default the next", dest="version", type=int),
    Flag("--max-batch-size", "N", "let Triton join requests up to this many rows", type=int),
    Flag("--backend", "tensorrt|python", "by default tensorrt, where a plan is enough", choices=("tensorrt", "python")),
    Flag("--triton-cpu", None, "serve with CpuRunner, to try it without a GPU", dest="cpu"),
    Flag("--keep-config", None, "leave an existing config.pbtxt as it is"),
)
DATA = (SAMPLES, IMAGES, NOISE)
