"""The steps of a compression, in order: choose, fit, distil."""

import json
import time
from dataclasses import replace
from pathlib import Path

import torch
from torch import fx, nn

from pocketbench.host import host_runner
from pocketbench.progress import Progress
from pocketrank.compression.calibration import Calibration
from pocketrank.compression.checkpoint import Checkpoint, digest_of
from pocketrank.compression.fit import weights_only
from pocketrank.compression.fit.distillation import agreement, distil, held_out_divergence
from pocketrank.compression.fit.in_order import fit_in_order
from pocketrank.compression.measure.trial_files import TrialFiles
from pocketrank.compression.methods import Form, Forms
from pocketrank.compression.model_graph import Layers, ModelGraph
from pocketrank.compression.progress import Meter
from pocketrank.compression.search.chooser import Chooser, Settings
from pocketrank.data.dataset import Batch, batches_of
from pocketrank.memory import return_memory, tensors_of
from pocketrank.quantize.samples import AMPLE_SAMPLES

DISTILLATION_STEPS, DISTILLATION_SECONDS = 500, 600.0
# More passes over the same samples learn those samples, and little else.
_MOST_EPOCHS, _FEW_STEPS = 5, 100
# A deep model has more to mend, and cropped and blended photos do not wear out as soon.
_USUAL_LAYERS, _MOST_STRETCH = 20, 3
_FITTED_BATCHES = 64
_SNAPSHOT_SECONDS = 30


class Compression:
    """One run. Without `calibration` it fits the weights alone, and `example` gives the shapes."""

    def __init__(
        self,
        model: nn.Module,
        calibration: Calibration | None,
        example: Batch,
        settings: Settings,
        scratch: Path,
        say: Progress,
    ) -> None:
        self.calibration, self.settings, self.say = calibration, settings, say
        self.notes: list[str] = []
        fitted = calibration.fitted if calibration else example
        self.batches = batches_of(
            fitted, calibration.batch_size if calibration else len(example[0])
        )
        self.batches = self.batches[:_FITTED_BATCHES]
        say("Tracing the model")
        device = "cuda" if torch.cuda.is_available() else "cpu"
        self.graph = ModelGraph(
            model, tuple(part.to(device) for part in self.batches[0]), settings.task
        )
        samples = batches_of(fitted, 1)[:AMPLE_SAMPLES] if calibration else []
        samples = [tuple(part.clone() for part in sample) for sample in samples]
        self.bench = TrialFiles(
            settings.target, model, example, samples, settings.device, scratch, settings.task
        )
        has_data = calibration is not None
        self.chooser = Chooser(settings, self.graph, self.batches, has_data, self.bench, say)
        self.forms, self.overshoot = Forms(), 1.0
        self.checkpoint = self._open_checkpoint(model, example)

    def _open_checkpoint(self, model: nn.Module, example: Batch) -> Checkpoint:
        settings, graph, calibration = self.settings, self.graph, self.calibration
        graphs = [part for part in graph.traced.modules() if isinstance(part, fx.GraphModule)]
        identity = (
            (settings.goal, settings.target.scheme, settings.distill_seconds, settings.task),
            (settings.target.backend.name, settings.target.backend.versions()),
            (settings.device, host_runner().name),
            (repr(model), [str(part.graph) for part in graphs], graph.batch_size),
            calibration and replace(calibration, fitted=(), set_aside=()),
        )
        # The trace holds every tensor that the model reads, also from lists and globals.
        tensors = tensors_of(nn.ModuleList([graph.holder, graph.traced]))
        data = (*calibration.fitted, *calibration.set_aside) if calibration else ()
        return Checkpoint(identity, [*tensors, *example, *data])

    def _part(self, name: str) -> str:
        """Ranks depend on timings, so two runs at once may choose differently."""
        return f"{name}-{digest_of(json.dumps(self.forms))}"

    def _choose(self, overshoot: float) -> None:
        self.forms, self.overshoot = self.chooser.choose(overshoot), overshoot
        self.checkpoint.discard()
        self.checkpoint.put("forms", (self.forms, overshoot))
        self.bench.make_room()

    def _fitted(self) -> Layers:
        graph, forms = self.graph, self.forms
        if not self.calibration:
            return weights_only.fitted(graph, forms, Meter(self.say, "Fitting", len(forms)).advance)
        if stored := self.checkpoint.get(self._part("fitted"), graph.device):
            return stored[1]
        places = {name: place for place, name in enumerate(graph.sites)}
        layers: dict[str, nn.Module] = {}
        for place in places.values():
            if stored := self.checkpoint.get(self._part(f"layer{place}"), graph.device):
                layers |= stored[1]
        sensitivity, meter = (
            self.chooser.sensitivity,
            Meter(self.say, "Fitting the layers to the data"),
        )
        for name, layer in fit_in_order(graph, self.batches, sensitivity, forms, dict(layers)):
            layers[name] = layer
            self.checkpoint.put(self._part(f"layer{places[name]}"), layers={name: layer})
            meter.reach((places[name] + 1) / len(places))
        self.checkpoint.put(self._part("fitted"), layers=layers)
        return layers

    def _distilled(self, fitted: Layers, calibration: Calibration) -> Layers:
        graph, seconds = self.graph, self.settings.distill_seconds
        aside = batches_of(calibration.set_aside, calibration.batch_size)
        steps = 10**9  # A budget that the user gives is used in full.
        if seconds is None:
            epochs = _MOST_EPOCHS * len(calibration.fitted[0]) // calibration.batch_size
            is_telling = len(calibration.set_aside[0]) >= 300
            is_close = is_telling and (agreement(graph, fitted, aside) or 0) >= 0.99
            steps = min(DISTILLATION_STEPS, _FEW_STEPS if is_close else max(_FEW_STEPS, epochs))
            if calibration.are_photos:
                steps = int(steps * min(_MOST_STRETCH, max(1, len(fitted) / _USUAL_LAYERS)))
        stored = self.checkpoint.get(self._part("distilled"), graph.device)
        done, layers = stored or (0.0, dict(fitted))
        meter, saved = Meter(self.say, "Distilling"), time.monotonic()
        seconds = seconds or DISTILLATION_SECONDS
        schedule = distil(
            graph, layers, calibration.fitted, steps, seconds, done, calibration.are_photos
        )
        trained: Layers = layers
        for done, trained in schedule:
            meter.reach(done)
            if done == 1 or time.monotonic() - saved > _SNAPSHOT_SECONDS:
                self.checkpoint.put(self._part("distilled"), done, trained)
                saved = time.monotonic()
        before, after = (held_out_divergence(graph, each, aside) for each in (fitted, trained))
        outcome = "kept" if after < before else "undone"
        self.notes.append(
            f"Distillation took the divergence on {len(calibration.set_aside[0])} samples set "
            f"aside from {before:.3g} to {after:.3g}, and was {outcome}."
        )
        return trained if after < before else fitted

    def run(self) -> nn.Module:
        if stored := self.checkpoint.get("forms", self.graph.device):
            self.say("Resuming an interrupted run")
            forms, self.overshoot = stored[0]
            self.forms = {name: Form(*form) for name, form in forms.items()}
        else:
            self._choose(1.0)
        layers = self._fitted()
        if self.overshoot == 1 and (shortfall := self.chooser.shortfall(layers)) > 1:
            self._choose(1.01 * shortfall)
            layers = self._fitted()
        if self.calibration and self.settings.distill_seconds != 0:
            layers = self._distilled(layers, self.calibration)
        if self.calibration:
            aside = batches_of(self.calibration.set_aside, self.calibration.batch_size)
            if (share := agreement(self.graph, layers, aside)) is not None:
                self.notes.append(
                    f"{share:.0%} of the samples set aside get the dense model's answer."
                )
        model = self.graph.assembled(layers)
        del layers
        return_memory()
        return model
