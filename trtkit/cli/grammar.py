"""The commands and their arguments."""

from __future__ import annotations

import argparse
import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from trtkit._version import __version__
from trtkit.cli import values
from trtkit.cli.flags import (
    CONVERTING,
    DATA,
    DEVICE,
    FORCE,
    GENERAL,
    IMAGES,
    JUDGING,
    LOADING,
    RUNNER,
    SAMPLES,
    TRITON,
    Flag,
    Group,
    by_name,
    group,
    several,
)
from trtkit.errors import OptionError, suggestion


class Command(NamedTuple):
    summary: str
    usage: str
    examples: str
    groups: tuple[Group, ...]


_SOURCES = "an ONNX file, a frozen graph, a SavedModel, a Keras file or a TF1 checkpoint"
_MODEL = Flag("model", "MODEL", _SOURCES)
_ANY = Flag("model", "MODEL", f"{_SOURCES}; or a saved graph or a plain engine")
_ENGINES = Flag("--engines", "FOLDER", "write each engine as a plain plan")

COMMANDS = {
    "convert": Command(
        "Build a model's engines, save them, and say what runs where.",
        "MODEL [-o FILE]",
        """model.onnx -p fp16 --shape image=1x224x224x3
        saved_model -p fp16 --data photos --triton models --name classifier
        model.keras -o model.onnx""",
        (
            group(
                "arguments",
                _ANY,
                Flag("-o --output", "FILE", "by default MODEL.trtkit, here; .onnx and .pb export, and build nothing"),
                _ENGINES,
                FORCE,
                Flag("--dry-run", None, "only report what would go where"),
            ),
            CONVERTING,
            SAMPLES,
            IMAGES,
            LOADING,
            TRITON,
        ),
    ),
    "check": Command(
        "Compare a model with its conversion, or with other files.",
        "MODEL [CANDIDATE ...]",
        """model.onnx -p fp16 --data feeds --report check.html
        model.onnx model.trtkit
        golden.results model.trtkit --data feeds""",
        (
            group(
                "arguments",
                Flag("model", "MODEL", "the reference: a model, a saved graph, a plain engine or recorded results"),
                Flag("candidates", "CANDIDATE", "the same, run as it is; by default the model's conversion", nargs="*"),
                RUNNER,
                DEVICE,
                Flag("--layers", None, "compare inner tensors too, to find the first that goes wrong"),
                Flag("--isolate", None, "give each runner its own process, so that a crash is a failure"),
                Flag("--timeout", "SECONDS", "the most for one call; it implies --isolate", type=float),
                several("--report", "FILE", "write a report: .html, .json, or .xml for JUnit"),
                FORCE,
            ),
            CONVERTING,
            *DATA,
            JUDGING,
            LOADING,
        ),
    ),
    "record": Command(
        "Save a model's results, for check to compare elsewhere or later.",
        "MODEL -o FILE",
        "saved_model --data feeds -o golden.results",
        (
            group(
                "arguments",
                _ANY,
                Flag("-o --output", "FILE", "where to write them", required=True),
                RUNNER,
                DEVICE,
                *(flag for flag in CONVERTING.flags if flag.option in ("input_shapes", "plugins")),
                FORCE,
            ),
            *DATA,
            LOADING,
        ),
    ),
    "bench": Command(
        "Measure latency and throughput, or where the time goes.",
        "MODEL [MODEL ...]",
        """model.onnx -p fp32 -p fp16 --source
        model.trtkit --profile""",
        (
            group(
                "arguments",
                Flag("models", "MODEL", "a saved graph, a plain engine, or a model to convert at each -p", nargs="+"),
                RUNNER,
                DEVICE,
                Flag("--source", None, "also time each model unconverted, on the CPU"),
                Flag("--profile", None, "time the segments, copies and layers of one graph instead"),
                Flag("--seconds", "SECONDS", "about how long to time each (2)", type=float),
                Flag("--calls", "N", "exactly how many calls, instead", type=int),
                Flag("--warm-up", "N", "untimed calls for each shape (3)", type=int),
                several("--report", "FILE", "write a report: .html or .json"),
                FORCE,
            ),
            CONVERTING.without("save_scales"),
            *DATA,
            LOADING,
        ),
    ),
    "tune": Command(
        "Raise the fewest nodes that let a low precision pass, and save the graph.",
        "MODEL --data PATH [-o FILE]",
        "model.onnx -p fp16 --data feeds --top-k 1 -o tuned.trtkit",
        (
            group(
                "arguments",
                _MODEL,
                Flag("-o --output", "FILE", "by default MODEL.trtkit, here"),
                _ENGINES,
                FORCE,
                RUNNER,
            ),
            CONVERTING,
            *DATA,
            JUDGING,
            LOADING,
            TRITON,
        ),
    ),
    "reduce": Command(
        "Cut a model that fails down to the fewest nodes that still do.",
        "MODEL [-o FOLDER]",
        "model.onnx -p fp16 --data feed.npz -o bug",
        (
            group(
                "arguments",
                _MODEL,
                Flag("-o --output", "FOLDER", "for the small model, its feed and a script (reduced)"),
                RUNNER,
                FORCE,
            ),
            CONVERTING,
            *DATA,
            JUDGING,
            LOADING,
        ),
    ),
    "surgeon": Command(
        "Cut, reshape or fold a model, and write it as ONNX.",
        "MODEL -o FILE",
        """model.onnx --shape image=1x224x224x3 --fold -o fixed.onnx
        model.onnx --inputs relu --outputs features -o part.onnx""",
        (
            group("arguments", _MODEL, Flag("-o --output", "FILE", "the ONNX file to write", required=True), FORCE),
            group(
                "changes, made in this order",
                several("--inputs", "NAME", "keep only what follows these tensors"),
                several("--outputs", "NAME", "keep only what these tensors need"),
                several("--mark", "NAME", "give these tensors too"),
                Flag("--mark-all", None, "give the result of every node too"),
                by_name(
                    "--shape",
                    "NAME=SHAPE",
                    "set an input's shape; a name or -1 leaves a size open",
                    dest="shapes",
                    type=values.named(values.open_shape, "image=1x3x224x224 or image=batch,3,224,224"),
                ),
                Flag("--fold", None, "compute once what no feed can change"),
                Flag("--infer-shapes", None, "state each tensor's type and shape"),
            ),
            LOADING.without("inputs", "outputs"),
        ),
    ),
    "inspect": Command(
        "Say what a model, a saved graph, an engine, data or results hold.",
        "PATH",
        """model.onnx --nodes
        model.trtkit""",
        (
            group("arguments", Flag("path", "PATH", "a file or a folder"), Flag("--nodes", None, "list every node")),
            LOADING,
        ),
    ),
    "doctor": Command(
        "Try TensorFlow, TensorRT, the driver and the GPU, and say how to fix each.",
        "[PART ...]",
        "tensorflow tensorrt",
        (
            group(
                "arguments",
                Flag("parts", "PART", "tensorflow, tensorrt, driver or gpu; by default all", nargs="*"),
                Flag("--timeout", "SECONDS", "after which a part counts as hung (300)", type=float),
            ),
        ),
    ),
}
ALIASES = {"compare": "check", "benchmark": "bench"}
_ENDING = """\
A file is known by its content, whatever its name. `trtkit COMMAND --help` has a command's flags.
The exit status is 1 for a failed check, 2 for a wrong use, and 3 for any other error."""


class Asked(Exception):
    """For help or the version. Its message is the answer."""


class _Parser(argparse.ArgumentParser):
    """It neither prints nor exits."""

    def __init__(self, prog: str, usage: str, description: str, epilog: str, groups: Sequence[Group]) -> None:
        super().__init__(
            prog,
            f"{prog} {usage} [flags]",
            description,
            epilog,
            formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, max_help_position=32),
            argument_default=argparse.SUPPRESS,
            add_help=False,
            allow_abbrev=False,
        )
        self.flags = [flag for each in groups for flag in each.flags]
        for title, flags in groups:
            section = self.add_argument_group(title)
            for flag in flags:
                section.add_argument(*flag.spellings, **flag.settings)

    def error(self, message: str) -> NoReturn:
        message = message.removeprefix("argument ").replace("the following arguments are required:", "Missing:")
        if message.startswith("Missing: MODEL"):
            message += ". Name it before any flag that takes several values"
        elif message.startswith("unrecognized") and any(flag.option == "output" for flag in self.flags):
            message += ". It takes one model, and an output follows -o"
        raise OptionError(f"{message}{'.' * (message[-1] != '?')} See `{self.prog} --help`.")


def command_in(arguments: Sequence[str]) -> str | None:
    """The first word that is no flag, if it is a command."""
    word = next((word for word in arguments if not word.startswith("-")), "")
    return name if (name := ALIASES.get(word, word)) in COMMANDS else None


def has_flag(arguments: Sequence[str], *spellings: str) -> bool:
    """For what must be known even if the arguments do not parse."""
    return any(word in spellings for word in arguments[: arguments.index("--") if "--" in arguments else None])


def spellings(name: str) -> dict[str, str]:
    """A command's flags, by their options."""
    flags = (flag for each in COMMANDS[name].groups for flag in each.flags)
    return {flag.option: flag.name for flag in flags if flag.name.startswith("-")}


def parse(arguments: Sequence[str]) -> dict[str, Any]:
    """By option, only what was given."""
    if has_flag(arguments, "--version"):
        raise Asked(f"trtkit {__version__}")
    words, wants_help = [word for word in arguments if not word.startswith("-")], has_flag(arguments, "-h", "--help")
    if words[:1] == ["help"]:
        return parse([*words[1:], "--help"])
    if (name := command_in(arguments)) is None:
        if words:
            raise OptionError(f"{words[0]!r} is not a command. {suggestion(words[0], COMMANDS)} See `trtkit --help`.")
        if wants_help or not arguments:
            raise Asked(_overview())
        raise OptionError("Missing: COMMAND. See `trtkit --help`.")
    command = COMMANDS[name]
    examples = "".join(f"\n  trtkit {name} {line.strip()}" for line in command.examples.splitlines())
    parser = _Parser(
        f"trtkit {name}", command.usage, command.summary, f"examples:{examples}", (*command.groups, GENERAL)
    )
    if wants_help:
        raise Asked(parser.format_help().rstrip())
    rest = list(arguments)
    rest.remove(words[0])
    known = [spelling for flag in parser.flags for spelling in flag.spellings if spelling.startswith("-")]
    for word in rest[: rest.index("--") if "--" in rest else None]:
        if word.startswith("--") and (flag := word.partition("=")[0]) not in known:
            parser.error(f"{flag} is not a flag of {name}{_nearest(flag, known)}")
    rest = list(_numbers_apart(rest, {flag.name for flag in parser.flags if flag.takes_numbers}))
    return vars(parser.parse_args(rest) if "--" in rest else parser.parse_intermixed_args(rest))


def _numbers_apart(words: Sequence[str], flags: Collection[str]) -> Iterator[str]:
    """`1,2` as `1 2` after these flags. A `type` would come too late, since argparse takes `-1,1` for a flag."""
    takes_numbers = False
    for word in words:
        flag, equals, value = word.partition("=")
        if word.startswith("--"):
            takes_numbers = flag in flags
            yield from [flag, *(values.numbers(value) or [value])] if takes_numbers and equals else [word]
        else:
            numbers = values.numbers(word) if takes_numbers else []
            takes_numbers = bool(numbers)
            yield from numbers or [word]


def _nearest(flag: str, known: list[str]) -> str:
    if re.fullmatch(r"--(fp16|fp32|tf32|bf16|int8|fp8)", flag) and "--precision" in known:
        return f". Write --precision {flag[2:]}"
    near = difflib.get_close_matches(flag, known, 1, 0.7) or [each for each in known if each.startswith(flag)]
    return f". Did you mean {' or '.join(near)}?" if near else ""


def _overview() -> str:
    listed = "".join(f"\n  {name:<9}{command.summary}" for name, command in COMMANDS.items())
    about = (
        f"Take a TensorFlow or ONNX model to TensorRT, and prove that the answers are still right.\n\ncommands:{listed}"
    )
    general = group("general", *GENERAL.flags, Flag("--version", None, "print the version"))
    return _Parser("trtkit", "COMMAND", about, _ENDING, [general]).format_help().rstrip()
