"""The three checks: each site alone, the host with planted scores, and the host on pictures."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnxnms.onnx_utils.scopes import required_inputs
from onnxnms.onnx_utils.shapes import declared
from onnxnms.replace.verify.instruments import PLANTED, Instrumented, MissingValueError, input_name
from onnxnms.replace.verify.original import OriginalSites, Runs, untouched_names
from onnxnms.replace.verify.outputs import check_outputs
from onnxnms.replace.verify.picks import check_picks, value_names
from onnxnms.replace.verify.scenes import planted_scores, random_feeds, site_inputs
from onnxnms.runtime import RunError, Session, open_session
from onnxnms.runtime.feeds import make_feeds
from onnxnms.runtime.inputs import Given, Sources, made_up_input, read_inputs
from onnxnms.spec.manifest import Manifest
from onnxnms.spec.records import Array
from onnxnms.verification.report import Report, Tally


class SiteVerifier:
    def __init__(self, model: ir.Model, runtime: str, provider: str | None) -> None:
        manifest = Manifest.from_metadata(model.metadata_props)
        assert manifest is not None
        self.model, self.manifest, self.sites = model, manifest, manifest.sites
        self.open = functools.partial(open_session, runtime=runtime, provider=provider)
        self.runtime = str(runtime).lower()
        self.report = Report(runtime=self.runtime + (f" ({provider})" if provider else ""))

    def run(self, images: Sources, original: ir.Model | None) -> Report:
        inputs = read_inputs(self.model, images, self.manifest.image, self.manifest.preprocessing)
        if not self.sites:
            return replace(self.report, faults=("the manifest names no replaced node",))
        try:
            self._check_sites_alone()
        except MissingValueError as missing:
            fault = (
                f"the manifest's {missing.args[0]!r} is not in the graph, so it cannot be checked"
            )
            return replace(self.report, faults=(fault,))
        except RunError as error:
            fault = f"the part that onnxnms added does not run: {error}"
            return replace(self.report, faults=(fault,), tail_runs=False)
        try:
            self._check_planted(self._check_given(inputs, original), original)
        except MissingValueError as missing:
            self._add(faults=f"the manifest's {missing.args[0]!r} is not in the graph")
        except RunError as error:
            self._add(faults=f"the new NMS runs alone, but the whole model does not: {error}")
        return self.report

    def _check_sites_alone(self) -> None:
        session = self.open(Instrumented(self.model).sites_alone(self.sites))
        for scenes in zip(*map(site_inputs, self.sites), strict=True):
            outputs = session(
                {
                    input_name(number, name): values
                    for number, (_, inputs) in enumerate(scenes)
                    for name, values in inputs.items()
                }
            )
            for site, (scene, inputs) in zip(self.sites, scenes, strict=True):
                for picked in check_picks(site, inputs | outputs):
                    self._count(picked.tally.at(f"{site.node} alone, {scene} scene"))
        self.report = replace(self.report, tail_runs=True)

    def _check_given(self, inputs: Iterable[Given], original: ir.Model | None) -> Given:
        """Run the host as it will be used. Return an input that it runs on."""
        watched = self._watched(plant=False)
        session, before = self.open(watched.model), self._original(original)

        def check(given: Given) -> Tally:
            tally, runs = self._check_run(watched, session, given.feeds)
            if before and self.report.raw_unchanged is not False:
                difference = before.difference(given.feeds, runs)
                self.report = replace(self.report, raw_unchanged=difference is None)
                if difference:
                    self._add(faults=f"{given.name}: {difference}")
            return replace(tally, images=given.count).at(given.name)

        given = None
        for given in inputs:
            tally = check(given)
            self.report = replace(self.report, given=self.report.given + tally)
        if given is None:
            self._count(check(given := self._made_up_input()))
        elif not self.report.given.compared and not self.report.given.problems:
            self._add(notes="the given images gave no detection; check the preprocessing")
        self.report = replace(self.report, detector_runs=True)
        return given

    def _check_planted(self, given: Given, original: ir.Model | None) -> None:
        watched = self._watched(plant=True)
        session, total = self.open(watched.model), Tally()
        highest = max(self.sites, key=lambda site: site.options.score_threshold)
        feeds = self._filling_every_site(given.feeds, session)
        for scene, scores in planted_scores(highest):
            try:
                tally, _ = self._check_run(watched, session, feeds | {PLANTED: scores})
            except RunError:
                # Many a host fails without detections, and that is no fault of the patch.
                if scores.any() or (original and self._runs(original, feeds | {PLANTED: scores})):
                    raise
                blame = "as the original does" if original else "give the original to see why"
                self._add(notes=f"the model fails when nothing is detected; {blame}")
                continue
            total += replace(tally, images=1).at(f"{scene} scores planted in the host")
        self._count(total)
        if not (total.compared or total.problems or self.report.given.compared):
            self._add(
                faults="no detection came through the host, so its outputs were not checked; "
                "give images with objects, and check that it has the classes asked for"
            )

    def _runs(self, original: ir.Model, feeds: Mapping[str, Array]) -> bool:
        try:
            self.open(self._copy(original, plant=True).model)(feeds)
        except RunError:
            return False
        return True

    def _filling_every_site(self, feeds: dict[str, Array], session: Session) -> dict[str, Array]:
        """A host with a site for each image may take fewer images, and discard the idle sites."""
        image, count = self.manifest.image, len(self.sites)
        if image is None or image.size_of("B") or count == 1:
            return feeds
        full = make_feeds(self.model, image, feeds[image.name][:1].repeat(count, axis=0))
        try:
            session(full | {PLANTED: np.ones(1, np.float32)})
        except RunError:  # its sites are for something else, such as the classes
            return feeds
        return full

    def _copy(self, model: ir.Model, *, plant: bool) -> Instrumented:
        copy = Instrumented(model)
        for site in self.sites if plant else ():
            copy.plant(site)
        return copy

    def _watched(self, *, plant: bool) -> Instrumented:
        watched = self._copy(self.model, plant=plant)
        for number, site in enumerate(self.sites):
            names = dict.fromkeys([*value_names(site), *untouched_names(site)])
            watched.watch(number, site, list(names))
        return watched

    def _check_run(
        self, watched: Instrumented, session: Session, feeds: Mapping[str, Array]
    ) -> tuple[Tally, Runs]:
        outputs = session(feeds)
        runs = [list(watched.seen(number, outputs)) for number in range(len(self.sites))]
        tally, arriving = Tally(), []
        for site, its_runs in zip(self.sites, runs, strict=True):
            for picked in (each for values in its_runs for each in check_picks(site, values)):
                tally += picked.tally.at(site.node)
                arriving += [picked] if site.arrival != "none" else []
        names = [value.name or "" for value in self.model.graph.outputs]
        sites = [site for site in self.sites if site.arrival != "none"]
        problem = check_outputs({name: outputs[name] for name in names}, arriving, sites)
        if problem and self.runtime == "openvino":
            # More outputs on an If can spoil its own in the first run, so ask a copy without them.
            outputs = self.open(self._copy(self.model, plant=PLANTED in feeds).model)(feeds)
            problem = check_outputs(outputs, arriving, sites)
        return tally + Tally(problems=(problem,) if problem else ()), runs

    def _original(self, original: ir.Model | None) -> OriginalSites | None:
        try:
            return OriginalSites(original, self.sites, self.open) if original else None
        except RunError:  # as with an mmcv node
            self._add(notes=f"{self.runtime} cannot load the original, so it was not compared")
            return None

    def _made_up_input(self) -> Given:
        if self.manifest.image:
            return made_up_input(self.model, self.manifest.image, self.manifest.preprocessing)
        return Given(
            "made-up input", random_feeds(list(map(declared, required_inputs(self.model.graph)))), 1
        )

    def _count(self, synthetic: Tally) -> None:
        self.report = replace(self.report, synthetic=self.report.synthetic + synthetic)

    def _add(self, **lines: str) -> None:
        more = {key: (*getattr(self.report, key), line) for key, line in lines.items()}
        self.report = replace(self.report, **more)  # type: ignore[arg-type]
