"""The Keras callback. Importing this module imports Keras."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import keras

from trtkit.compare.comparison import Comparison, report_format
from trtkit.data import iterate_feeds
from trtkit.feeds import FeedChecker
from trtkit.files import PathLike, as_path
from trtkit.loaders.graph import SaveTrtGraph
from trtkit.loaders.tf import LoadKeras
from trtkit.pipelines.check import ConversionCheck
from trtkit.pipelines.keras_data import as_feeds, signature_of
from trtkit.tensors import as_count
from trtkit.tf.graph import TfGraph
from trtkit.watch import Unchanged, recording


class ExportCheck(keras.callbacks.Callback):  # type: ignore[misc]
    """`keras_callback` makes it, and describes its options."""

    def __init__(
        self,
        check: ConversionCheck,
        data: Any,
        every: int,
        stop_on_failure: bool,
        save_to: PathLike | None,
        report_to: PathLike | None,
        input_signature: Any,
    ) -> None:
        super().__init__()
        self.comparisons: dict[int, Comparison] = {}
        self._check, self._every, self._stop_on_failure = check, as_count(every, "every", least=1), stop_on_failure
        self._save_to = None if save_to is None else as_path(save_to, "save_to")
        self._report_to = None if report_to is None else as_path(report_to, "report_to")
        self._data, self._input_signature = data, input_signature
        self._epoch = 0
        self._as_checked: list[Unchanged] = []
        if self._report_to is not None:
            report_format(self._report_to)

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        """Data that does not suit the model should not cost an epoch."""
        if self.model.built and self._data is not None:
            inputs = self._frozen().inputs
            FeedChecker(inputs)(next(iterate_feeds(as_feeds(self._data, inputs), inputs)))

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        self._epoch = epoch + 1
        if self._epoch % self._every == 0:
            self._check_model()

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        # Early stopping, or an optimizer's moving average, may have put other weights in place.
        if not (self._as_checked and all(unchanged() for unchanged in self._as_checked)):
            self._check_model()

    def _check_model(self) -> None:
        with recording() as self._as_checked:
            graph = self._frozen()
        converted, comparison = self._check(graph, as_feeds(self._data, graph.inputs))
        self.comparisons[self._epoch] = comparison
        if self._report_to is not None:
            comparison.save(self._numbered(self._report_to))
        if comparison and self._save_to is not None:
            SaveTrtGraph(converted, self._numbered(self._save_to))()
        if self._stop_on_failure:
            comparison.raise_if_failed()
        if not comparison or self.params.get("verbose"):
            report = repr(comparison)
            print(f"\nEpoch {self._epoch}: {report.splitlines()[0] if comparison else report}")

    def _numbered(self, path: Path) -> Path:
        return Path(re.sub(r"\{epoch(:\d*d?)?\}", lambda found: found[0].format(epoch=self._epoch), str(path)))

    def _frozen(self) -> TfGraph:
        signature = self._input_signature
        if signature is None and not isinstance(self.model, keras.Function | keras.Sequential):
            signature = signature_of(self._data)
        return LoadKeras(self.model, input_signature=signature)._load()
