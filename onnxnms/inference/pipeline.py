"""Running a detector once on a photo, and then the graph of each setting that is asked for."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxnms.errors import OnnxNmsError
from onnxnms.inference.detections import Detections
from onnxnms.inference.host_outputs import host_rows
from onnxnms.inference.loaded import LoadedDetector
from onnxnms.inference.network import Network, NetworkRun, Tensors, standard_rows
from onnxnms.inference.pool import PhotoCandidates, Pool, ViewCandidates, pool_head
from onnxnms.patching.splice import tail_model
from onnxnms.patching.versions import opset_for_tail
from onnxnms.runtime import Session, open_session
from onnxnms.runtime.pictures import Picture
from onnxnms.runtime.preprocess import PLAIN_VIEW
from onnxnms.spec.layouts import Head
from onnxnms.spec.options import Options


class Pipeline:
    def __init__(self, loaded: LoadedDetector) -> None:
        self.loaded = loaded
        self._networks: dict[str, Network] = {}
        self._tails: dict[str, tuple[Session, list[str]]] = {}
        # Opened now, so that a provider which is not there is refused before any work.
        self._network(loaded.options if loaded.is_replaced else loaded.own_options)

    def run(self, picture: Picture) -> list[NetworkRun]:
        """Show the detector each view of a photo."""
        network = self._network(self.loaded.own_options)
        return [network.run(picture, view) for view in self.loaded.views]

    def detect(
        self, picture: Picture, settings: Sequence[Options], runs: Sequence[NetworkRun] = ()
    ) -> list[Detections]:
        """The detections under each setting. `runs` are the photo's, if they are at hand."""
        if self.loaded.is_replaced:
            return [self._from_host(picture, options) for options in settings]
        runs = runs or self.run(picture)
        if self.loaded.views == [PLAIN_VIEW]:
            return [self._from_tail(runs[0], options) for options in settings]
        seen = self.candidates(runs, min(options.score_threshold for options in settings))
        outputs = [self._run_on_pool(seen.pool, options) for options in settings]
        return [
            seen.detections(each, **self._details(each, options))
            for each, options in zip(outputs, settings, strict=True)
        ]

    def candidates(self, runs: Sequence[NetworkRun], score_threshold: float) -> PhotoCandidates:
        head = self.loaded.manifest.head
        options = self.loaded.options.replace(score_threshold=score_threshold)
        return PhotoCandidates([ViewCandidates(head, run, options) for run in runs])

    def suppress(self, pool: Pool, options: Options) -> Detections:
        """Run NMS alone on candidates that were kept."""
        outputs = self._run_on_pool(pool, options)
        return pool.detections(outputs, **self._details(outputs, options))

    def _from_host(self, picture: Picture, options: Options) -> Detections:
        run, names = self._network(options).run(picture), self.loaded.class_names
        rows = host_rows(run.outputs)
        if names and (rows.classes >= len(names)).any():
            raise OnnxNmsError(
                f"the model found class {rows.classes.max()}, but has {len(names)} names; "
                "name every class from 0, a background too, with class_names"
            )
        is_full = len(rows.scores) >= options.max_detections
        return run.detections(rows, class_names=names, reached_limit=is_full)

    def _from_tail(self, run: NetworkRun, options: Options) -> Detections:
        outputs, key = run.outputs, options.cache_key
        if key != self.loaded.own_options.cache_key:
            if key not in self._tails:
                self._open_tail(key, self.loaded.manifest.head, options)
            session, names = self._tails[key]
            outputs = session({name: run.tensors[name] for name in names})
        return run.detections(standard_rows(outputs), **self._details(outputs, options))

    def _run_on_pool(self, pool: Pool, options: Options) -> Tensors:
        """One tunable graph serves every sigma and threshold of a method."""
        # The pool holds only what multi_label and classes let through.
        form = options.replace(tunable=True, static=False, multi_label=True, classes=None)
        form = form.replace(**dict.fromkeys(form.tunable_inputs, 0.5))  # they are fed instead
        key, count = f"pool {form.cache_key}", self.loaded.class_count or 0
        if key not in self._tails:
            self._open_tail(key, pool_head(count, self.loaded.is_rotated), form)
        numbers = {
            name: np.array([getattr(options, name)], np.float32) for name in form.tunable_inputs
        }
        return self._tails[key][0](pool.feeds(count) | numbers)

    def _open_tail(self, key: str, head: Head, options: Options) -> None:
        tail = tail_model(head, options, opset_for_tail(self.loaded.model))
        # One thread: a tail's operators are small, and idle pools would spin beside the detector's.
        self._tails[key] = open_session(tail, threads=1), [v.name or "" for v in tail.graph.inputs]

    def _network(self, options: Options) -> Network:
        """The whole model. Only a host whose NMS was replaced needs one for each setting."""
        loaded, key = self.loaded, options.cache_key
        if key not in self._networks:
            is_own = key == loaded.own_options.cache_key
            model = loaded.model if is_own else loaded.replaced_with(options)
            raw_names = [spec.name for spec in loaded.manifest.raw_tensors]
            self._networks[key] = Network(
                model,
                loaded.image,
                loaded.preprocessing,
                raw_names,
                provider=loaded.provider,
                threads=loaded.threads,
            )
        return self._networks[key]

    def _details(self, outputs: Tensors, options: Options) -> dict[str, Any]:
        return {
            "class_names": self.loaded.class_names,
            "reached_limit": bool(outputs["num_detections"][0, 0] == options.max_detections),
            "exact": "exact" not in outputs or bool(outputs["exact"][0, 0]),
        }
