"""Keep a runner's outputs, to judge them later or elsewhere."""

from __future__ import annotations

import dataclasses
import io
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, Self, overload

from trtkit.compare.calls import Facts, LocalCaller, shared_signature
from trtkit.compare.results_file import ResultsReader, ResultsWriter, feed_digest
from trtkit.cutoffs import Cutoffs
from trtkit.data import Data, DataLoader, check_data, count_feeds, iterate_feeds
from trtkit.errors import FileError, OptionError
from trtkit.feeds import as_arrays
from trtkit.files import PathLike, as_path, write_large
from trtkit.precision.names import as_precision
from trtkit.progress import progress
from trtkit.recognition import RUN_RESULTS, wrong_file
from trtkit.runners.base import Runner
from trtkit.tensors import Arrays

_MOST_IN_MEMORY = 1 << 20


class RunResults(Sequence[Arrays]):
    """A dict of outputs for each feed. They lie in a file, and each is read when it is asked for.

    Args:
        results: Outputs that you already have; `record` makes them with a runner.

    Attributes:
        runner, precision, cutoffs: The name and the facts of the runner that gave them.
    """

    def __init__(self, results: Iterable[Mapping[str, Any]], *, precision: str = "FP32") -> None:
        listed = [results] if isinstance(results, Mapping) else results
        entries = ((as_arrays(outputs, "Each result", OptionError), None) for outputs in listed)
        self._write(entries, {"runner": "results", "precision": as_precision(precision), "cutoffs": None})

    @classmethod
    def record(cls, runner: Runner, data: Data | None = None) -> Self:
        """Activate the runner, and run it on `data`, which is as for `Comparator.run`."""
        if not isinstance(runner, Runner):
            raise OptionError(f"record takes a runner such as OnnxRunner(model), not {type(runner).__name__}.")
        data = DataLoader() if data is None else data
        check_data(data)
        results, caller = cls.__new__(cls), LocalCaller(runner)

        def entries(facts: Facts) -> Iterator[tuple[Arrays, str | None]]:
            signature = shared_signature([facts])
            with progress("Recording", count_feeds(data, *signature)) as advance:
                for iteration, feed in enumerate(iterate_feeds(data, *signature)):
                    yield caller.call(feed, iteration)[0], feed_digest(as_arrays(feed, "A feed"))
                    advance()

        with caller as facts:
            cutoffs = facts.cutoffs and dataclasses.asdict(facts.cutoffs)
            results._write(entries(facts), {"runner": runner.name, "precision": facts.precision, "cutoffs": cutoffs})
        return results

    @classmethod
    def load(cls, source: PathLike | IO[bytes]) -> Self:
        """Open what `save` wrote. A file object is copied from its position to its end, and may then be closed."""
        results = cls.__new__(cls)
        if hasattr(source, "read"):
            _check_binary(source)
            spool = _spool()
            shutil.copyfileobj(source, spool, _MOST_IN_MEMORY)  # type: ignore[arg-type]
            results._open(spool, lambda cause: FileError(f"Cannot load the file as saved RunResults: {cause}."))
            return results
        path = as_path(source, "The source of RunResults")
        try:
            file = path.open("rb")
        except OSError as error:
            raise wrong_file(path, RUN_RESULTS, str(error.strerror)) from error
        results._open(file, lambda cause: wrong_file(path, RUN_RESULTS, cause))
        return results

    def save(self, target: PathLike | IO[bytes]) -> None:
        """A path is replaced whole or not at all. A file object is written at its position, and left open."""
        if hasattr(target, "write"):
            _check_binary(target)
            for block in self._reader.blocks():
                target.write(bytes(block))
        else:
            write_large(as_path(target, "The target of RunResults"), self._reader.blocks(), self._reader.size)

    def saw_another_feed(self, other: RunResults, index: int) -> bool:
        digests = self._reader.feed_digest(index), other._reader.feed_digest(index)
        return None not in digests and digests[0] != digests[1]

    def __len__(self) -> int:
        return len(self._reader)

    @overload
    def __getitem__(self, index: int) -> Arrays: ...

    @overload
    def __getitem__(self, index: slice) -> list[Arrays]: ...

    def __getitem__(self, index: int | slice) -> Arrays | list[Arrays]:
        places = range(len(self))[index]
        return self._reader.read(places) if isinstance(places, int) else list(map(self._reader.read, places))

    def __repr__(self) -> str:
        return f"<RunResults of {self.runner!r} in {self.precision}, feeds={len(self)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        self.save(content := io.BytesIO())
        content.seek(0)
        return type(self).load, (content,)

    def _write(self, entries: Iterable[tuple[Arrays, str | None]], facts: dict[str, Any]) -> None:
        spool = _spool()
        try:
            writer = ResultsWriter(spool)
            for outputs, digest in entries:
                writer.add(outputs, digest)
            writer.finish(facts)
        except BaseException:
            spool.close()
            raise
        self._open(spool, FileError)

    def _open(self, file: IO[bytes], damaged: Any) -> None:
        weakref.finalize(self, file.close)
        self._reader = ResultsReader(file, damaged)
        with self._reader.checking():
            facts = self._reader.facts
            self.runner: str = facts["runner"]
            self.precision = as_precision(facts["precision"])
            self.cutoffs: Cutoffs | None = facts["cutoffs"] and Cutoffs(**facts["cutoffs"])


def _spool() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY)


def _check_binary(file: object) -> None:
    if isinstance(file, io.TextIOBase) or getattr(file, "closed", False):
        raise OptionError("RunResults needs a file that is open in binary mode, such as open(path, 'rb') or 'wb'.")
