"""From a goal to a method and rank for each layer."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil

from pocketbench import stats
from pocketbench.errors import PocketError
from pocketbench.manifest import size_on_disk
from pocketbench.runners import open_runner
from pocketrank.backends.base import Target
from pocketrank.compression.fit import weights_only
from pocketrank.compression.fit.in_order import fit_in_order
from pocketrank.compression.goal import Goal, GoalOutOfReach
from pocketrank.compression.measure.prices import Prices, latency_prices, size_prices
from pocketrank.compression.measure.sensitivity import Sensitivity, measure_sensitivity
from pocketrank.compression.measure.survey import survey
from pocketrank.compression.measure.trial_files import TrialFiles, file_outputs
from pocketrank.compression.methods import Forms, Table
from pocketrank.compression.model_graph import Layers, ModelGraph, public
from pocketrank.compression.progress import Meter, Say
from pocketrank.compression.search.whole_model import settled_forms
from pocketrank.compression.search.within_drop import search_within_drop
from pocketrank.data.dataset import Batch
from pocketrank.memory import return_memory
from pocketrank.quantize.schemes import FP32
from pocketrank.tune.timer import Timer

_SURVEYED_BATCHES = 16
_JUDGED_SHARE = 1 / 3


@dataclass(frozen=True)
class Settings:
    goal: Goal
    target: Target
    distill_seconds: float | None
    device: str | None
    task: str | None


@dataclass
class Chooser:
    settings: Settings
    graph: ModelGraph
    batches: list[Batch]
    has_data: bool
    bench: TrialFiles
    say: Say

    @cached_property
    def sensitivity(self) -> dict[str, Sensitivity]:
        meter = Meter(self.say, "Measuring each layer's sensitivity", len(self.batches))
        return measure_sensitivity(self.graph, self.batches, meter.advance)

    @cached_property
    def prices(self) -> Prices:
        settings, sites = self.settings, self.graph.sites.values()
        if settings.goal.size_ratio:
            return size_prices(sites)
        int8 = self.graph.int8_mode if settings.target.scheme.weight_bits == 8 else None
        title = f"Timing each layer's forms in {settings.target.backend.format.title}"
        with open_runner(settings.device) as runner:
            timer = Timer(settings.target.backend, runner, self.bench.log, int8)
            return latency_prices(sites, timer, Meter(self.say, title, len(sites)).advance)

    @cached_property
    def harms(self) -> Table:
        shares, title = self.prices.shares, "Trying methods and ranks"
        if not self.has_data:
            return weights_only.survey(
                self.graph, shares, Meter(self.say, title, len(shares)).advance
            )
        shares = {name: shares[name] for name in shares if name in self.sensitivity}
        batches, meter = self.batches[:_SURVEYED_BATCHES], Meter(self.say, title, len(shares))
        return survey(self.graph, batches, self.sensitivity, shares, meter.advance)

    def _within_drop(self, allowed: float) -> Forms:
        target = self.settings.target
        if target.scheme.needs_samples:
            files = [self.bench.dense_file(target.scheme), self.bench.dense_file(FP32)]
            outputs = file_outputs(target.backend.name, files, self.batches)
            allowed -= self.graph.tasks[0].drop(*outputs) or 0.0

        # On the samples that it was fitted to, a model seems to lose about half as much.
        cut = ceil(len(self.batches) * (1 - _JUDGED_SHARE))
        fitted, judged = self.batches[:cut], self.batches[cut:] or self.batches

        def fit_quickly(forms: Forms) -> Layers:
            return dict(fit_in_order(self.graph, fitted, self.sensitivity, forms, {}, quick=True))

        forms = search_within_drop(
            allowed,
            self.graph,
            judged,
            self.harms,
            self.prices.savings,
            fit_quickly,
            self.say,
        )
        if not forms:
            raise GoalOutOfReach(
                f"No factorization stays within {self.settings.goal}. Allow a larger drop, give "
                "more calibration data, or export the dense model with --precision int8.",
                1.0,
            )
        return forms

    def choose(self, overshoot: float = 1.0) -> Forms:
        """Aims at `overshoot` times a goal of speed or size."""
        goal, graph = self.settings.goal, self.graph
        output = graph.first_output({}, self.batches[:1])
        if goal.max_drop and graph.tasks[0].drop(output, output) is None:
            raise PocketError(
                "--max-drop needs a classifier. Use --speedup or --size-ratio, or say "
                "--task classifier if the model's first output is class scores."
            )
        if not self.prices.savings or not self.harms:
            reasons = "".join(f"\n  {public(name)}: {why}" for name, why in graph.kept.items())
            raise GoalOutOfReach(
                f"{goal} is out of reach: no layer gains from being factorized, so 1.00x is the "
                f"most. Export the model with --precision int8 instead.{reasons[:600]}",
                1.0,
            )
        if goal.max_drop:
            return self._within_drop(goal.max_drop)
        return_memory()
        self.say("Checking the ranks on the whole exported model")
        return settled_forms(
            goal, overshoot, graph, self.bench, self.harms, self.prices.savings, self._ratio
        )

    def _ratio(self, layers: Layers, are_fitted: bool = False) -> float:
        settings, model = self.settings, self.graph.assembled(layers)
        file = self.bench.export(model, settings.target.scheme, are_fitted)
        dense = self.bench.dense_file(settings.target.scheme)
        if settings.goal.speedup:
            ratio = stats.speedup(
                *self.bench.race(settings.target.backend.name, [file, dense]).rounds
            ).ratio
        else:
            ratio = size_on_disk(dense) / size_on_disk(file)
        self.say(f"The exported model gives {ratio:.2f}x")
        return ratio

    def shortfall(self, fitted: Layers) -> float:
        """How many times too slow or large it is: fitting can add biases, and float stages."""
        goal = self.settings.goal
        if not (goal.size_ratio or (goal.speedup and self.settings.target.scheme.needs_samples)):
            return 1.0
        return goal.ratio / self._ratio(fitted, are_fitted=True)
