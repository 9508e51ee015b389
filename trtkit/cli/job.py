"""Turn flags into calls of the public API."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import trtkit
from trtkit import recognition
from trtkit.cli import flags
from trtkit.cli.guard import check_outputs
from trtkit.cli.script import Code, Script, api
from trtkit.errors import NoGpuError, OptionError
from trtkit.files import as_path
from trtkit.loaders.recognising import LOADERS
from trtkit.trt.library import find_tensorrt

_TF_MODELS = (recognition.FROZEN_GRAPH, recognition.SAVED_MODEL, recognition.KERAS_MODEL, recognition.CHECKPOINT)
MODELS = (recognition.ONNX_MODEL, *_TF_MODELS)
GRAPHS = (recognition.TRT_GRAPH, recognition.ENGINE)
_EMULATES = "Using CpuRunner, which emulates the converted graph on the CPU.\nNo engine runs, so this shows {}."


class File(NamedTuple):
    path: str
    kind: str
    loader: Code


class Job:
    """A command's flags, and the script that is made of them. A flag that nothing takes is an error."""

    def __init__(self, given: Mapping[str, Any], spellings: Mapping[str, str]) -> None:
        self.given, self._spellings = given, spellings
        self.script = Script()
        self.written: list[Path] = []
        self.runner: str | None = None  # that of converted graphs, once it is chosen
        self._read: list[Path] = []
        self._at_risk: list[Path] = []
        self._kinds: dict[str, str] = {}
        self._taken = {*flags.GENERAL.options, flags.FORCE.option}

    def take(self, *options: str) -> dict[str, Any]:
        """Those of them that were given."""
        self._taken.update(options)
        return {option: self.given[option] for option in options if option in self.given}

    def tidied(self, *options: str) -> dict[str, Any]:
        """The same, in the forms that the API takes rather than as the lists that flags gather."""
        return {option: self._tidy(option, value) for option, value in self.take(*options).items()}

    def get(self, option: str) -> Any:
        return self.take(option).get(option)

    def reads(self, *paths: str) -> None:
        self._read += [as_path(path, "Each input") for path in paths]

    def writes(self, path: str, files_in_it: Iterable[str] | None = None) -> str:
        """`files_in_it` are the patterns of those that it may replace, if it is a folder."""
        if path == "-":
            raise OptionError("An output cannot go to standard output. Name a file.")
        if files_in_it is None and path.endswith("/"):
            raise OptionError(f"{path!r} is a folder. Name a file to write.")
        self.written.append(target := as_path(path, "Each output"))
        if files_in_it is None:
            self._at_risk.append(target)
        else:
            found = [file for pattern in files_in_it for file in sorted(target.glob(pattern)) if not file.is_dir()]
            self._at_risk += found or [target / ".new"]
        return path

    def finish(self) -> None:
        for option in self.given.keys() - self._taken & self._spellings.keys():
            about = "".join(f" {path!r} is {recognition.in_short(kind)}." for path, kind in self._kinds.items())
            raise OptionError(
                f"{self._spellings[option]} has no effect with these files and flags.{about} Leave it out."
            )
        check_outputs(self._at_risk, self._read, force="force" in self.given)

    def kind(self, path: str, kinds: tuple[str, ...]) -> str:
        kind = recognition.recognise(as_path(path, "Each input"), "a model", tuple(dict.fromkeys((*LOADERS, *kinds))))
        if kind not in kinds:
            raise OptionError(
                f"{path!r} is {recognition.in_short(kind)}. This needs the ONNX or TensorFlow model that it came from."
            )
        self._kinds[path] = kind
        return kind

    def loading(self, kind: str) -> dict[str, Any]:
        """The options of `LoadModel` that suit this kind of file."""
        suited = {option.name for option in dataclasses.fields(LOADERS[kind])}
        options = self.tidied(*(option for option in (*flags.LOADING.options, "precision") if option in suited))
        if "external_data_dir" in options:
            self.reads(options["external_data_dir"])
        return options

    def file(self, path: str, kinds: tuple[str, ...], *, cut: tuple[str, ...] = (recognition.ONNX_MODEL,)) -> File:
        """Kinds in `cut` are cut by `ExtractSubgraph`, since their loaders take no tensor names."""
        kind = self.kind(path, kinds)
        self.reads(path)
        if kind == recognition.RUN_RESULTS:
            return File(path, kind, api.RunResults.load(path))
        options = self.loading(kind)
        # Its own loader says more in a script, and lets the engine cache know a TensorFlow model by its bytes.
        loader = getattr(api, type(trtkit.LoadModel(path, **options).chosen()).__name__)(path, **options)
        if kind in cut and (ends := self.take("inputs", "outputs")):
            loader = api.ExtractSubgraph(loader, **ends)
        if libraries := self.get("plugins"):
            self.reads(*libraries)
            loader = api.LoadPlugins(loader, libraries)
        return File(path, kind, self.script.let("model" if kind in MODELS else "graph", loader))

    def converting(self, only: Iterable[str] = flags.CONVERTING.options) -> dict[str, Any]:
        """The options of `CreateTrtGraph`, apart from `data`."""
        options = self.tidied(*(option for option in only if option != "plugins"))
        if "scales" in options:
            self.reads(options["scales"])
        if "save_scales" in options:
            self.writes(options["save_scales"])
        return options

    def samples(self) -> dict[str, Any]:
        """`data=`, if real feeds were named."""
        if not (paths := self.get("data")):
            return {}
        self.reads(*paths)
        data = paths[0] if len(paths) == 1 else paths
        if images := self.tidied(*flags.IMAGES.options, "values"):
            data = self.script.let("data", api.ImageFolder(data, **images))
        return {"data": data}

    def feeds(self, samples: Mapping[str, Any]) -> Any:
        """Real feeds if there are any, else noise."""
        if samples:
            return samples["data"]
        options = self.tidied(*flags.NOISE.options, "values", "input_shapes")
        if "input_shapes" in options:
            options["shapes"] = options.pop("input_shapes")
        return self.script.let("data", api.DataLoader(**options))

    def comparator(self) -> Code:
        limits = self.tidied("atol", "rtol")
        chosen = [api.Tolerance(**limits)] if limits else []
        chosen += [api.Cosine(minimum) for minimum in self.take("cosine").values()]
        chosen += [api.TopK(k) for k in self.take("top_k").values()]
        validators = [[api.NoNaN(), api.NoInf(), *chosen, api.Detections()]] if chosen else []
        return self.script.let("comparator", api.Comparator(*validators))

    def graph_runner(self, cpu_shows: str = "rounding and overflow, but no fault of TensorRT's kernels") -> Code:
        """The class that runs converted graphs. The choice is always said."""
        if self.runner is None:
            plan = next((path for path, kind in self._kinds.items() if kind == recognition.ENGINE), None)
            asked = self.get("runner") or ("trt" if plan or "device" in self.given else None)
            if plan:
                self._check_plan_can_run(plan, asked)
            if asked == "trt" or (asked is None and trtkit.has_gpu()):
                self.runner, note = "TrtRunner", "Using TrtRunner, which runs the engines on the GPU."
            else:
                why = "" if asked else "No GPU is usable; `trtkit doctor` says why. "
                self.runner, note = "CpuRunner", why + _EMULATES.format(cpu_shows)
            self.script.notes += note.splitlines()
        return getattr(api, self.runner)

    def runner_of(self, file: File, *, named: bool = False) -> Code:
        """A runner of the file as it is. Its name says which file, if there are several."""
        if file.kind in GRAPHS:
            return self.runner_of_graph(file.loader, file.path if named else None)
        return _runner(
            api.TfRunner if file.kind in _TF_MODELS else api.OnnxRunner, file.loader, file.path if named else None
        )

    def runner_of_graph(self, graph: Code, label: str | None = None) -> Code:
        runner = self.graph_runner()
        return _runner(runner, graph, label, **(self.take("device") if self.runner == "TrtRunner" else {}))

    def _check_plan_can_run(self, plan: str, runner: str | None) -> None:
        problem = f"{plan!r} is a plain engine, which runs only on a GPU"
        instead = "name the model or the saved graph that it came from"
        if runner == "cpu":
            raise OptionError(f"{problem}. Leave out --runner cpu, or {instead}.")
        if "script" not in self.given and not trtkit.has_gpu():
            find_tensorrt()  # a missing extra may be why, and --install can mend that
            raise NoGpuError(f"{problem}, and none is usable. `trtkit doctor` says why; or {instead}.")

    def _tidy(self, option: str, value: Any) -> Any:
        flag = self._spellings[option]
        if option == "precision":
            if len(value) > 1:
                raise OptionError(f"{flag} is given twice. Only bench takes several.")
            return value[0]
        if option in ("mean", "std", "size", "value_range"):
            return value[0] if len(value) == 1 else tuple(value)
        if not (isinstance(value, list) and isinstance(value[0], tuple)):
            return value
        by_name: dict[str | None, list[Any]] = {}
        for name, item in value:
            by_name.setdefault(name, []).append(item)
        if None in by_name and len(by_name) > 1:
            raise OptionError(f"{flag} takes either one number for all outputs, or numbers by name. Keep one kind.")
        for name, items in by_name.items():
            if len(items) > 1 and not (option == "input_shapes" and all(isinstance(item, tuple) for item in items)):
                raise OptionError(f"{flag} is given twice{f' for {name!r}' * bool(name)}. Keep one.")
        tidy = {name: items[0] if len(items) == 1 else items for name, items in by_name.items()}
        return tidy.get(None, tidy)


def _runner(kind: Code, source: Code, label: str | None, **options: Any) -> Code:
    return kind(source, **options, **({"name": f"{label} ({kind!r})"} if label else {}))
