"""From a goal to a method and rank for each layer."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil
from statistics import median

import torch

from pocketbench import stats
from pocketbench.errors import PocketError
from pocketbench.manifest import size_on_disk
from pocketbench.progress import Progress
from pocketbench.runners import open_runner
from pocketrank.backends.base import Target
from pocketrank.compression.fit import weights_only
from pocketrank.compression.fit.in_order import fit_in_order
from pocketrank.compression.goal import Goal, GoalOutOfReach
from pocketrank.compression.measure.prices import Prices, latency_prices, size_prices, weight_count
from pocketrank.compression.measure.sensitivity import Sensitivity, measure_sensitivity
from pocketrank.compression.measure.survey import survey
from pocketrank.compression.measure.trial_files import TrialFiles, file_outputs
from pocketrank.compression.methods import Forms, Table
from pocketrank.compression.model_graph import Layers, ModelGraph, public
from pocketrank.compression.progress import Meter
from pocketrank.compression.search.allocation import allocate, most_saved
from pocketrank.compression.search.whole_model import settle
from pocketrank.data.dataset import Batch
from pocketrank.memory import return_memory
from pocketrank.quantize.schemes import FP32
from pocketrank.tune.timer import Timer

_SURVEYED_BATCHES = 16
_JUDGED_SHARE, _BISECTIONS = 1 / 3, 5
# Timings vary from run to run, so a speed-up must clear its goal by a little.
_SPEED_MARGIN, _SIZE_MARGIN = 1.015, 1.002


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
    say: Progress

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
        """Bisects the time saved. Quick fits stand in for the final one, which is closer."""
        target = self.settings.target
        if target.scheme.needs_samples:
            files = [self.bench.dense_file(target.scheme), self.bench.dense_file(FP32)]
            outputs = file_outputs(files, self.batches)
            allowed -= self.graph.tasks[0].drop(*outputs) or 0.0

        # On the samples that it was fitted to, a model seems to lose about half as much.
        cut = ceil(len(self.batches) * (1 - _JUDGED_SHARE))
        fitted, judged = self.batches[:cut], self.batches[cut:] or self.batches

        graph, savings = self.graph, self.prices.savings
        dense_scores, most = graph.first_output({}, judged), most_saved(self.harms, savings)
        low, high, best = 0.0, 1.0, Forms()
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            forms = allocate(self.harms, savings, middle * most)
            layers = dict(fit_in_order(graph, fitted, self.sensitivity, forms, {}, quick=True))
            drop = graph.tasks[0].drop(graph.first_output(layers, judged), dense_scores) or 0.0
            del layers  # The next round's would be held beside them.
            self.say(f"Factorizing {len(forms)} layers costs an estimated {drop:.1f} points")
            low, high, best = (middle, high, forms) if drop <= allowed else (low, middle, best)
        if not best:
            raise GoalOutOfReach(
                f"No factorization stays within {self.settings.goal}. Allow a larger drop, give "
                "more calibration data, or export the dense model with --precision int8.",
                1.0,
            )
        return best

    def _settled(self, overshoot: float) -> Forms:
        goal, target, bench = self.settings.goal, self.settings.target, self.bench
        if goal.speedup:
            (rounds,) = bench.race([bench.dense_file(target.scheme)]).rounds
            dense_cost, margin = min(map(median, rounds)), _SPEED_MARGIN
        else:
            dense_cost, margin = weight_count(self.graph.holder), _SIZE_MARGIN
        wanted, savings = goal.ratio * margin * overshoot, self.prices.savings
        forms, ratio = settle(dense_cost, wanted, self.harms, savings, self._blank_ratio)
        if ratio < goal.ratio:
            other = " int8 alone may give more: --precision int8." * (target.scheme.weight_bits > 8)
            raise GoalOutOfReach(
                f"{goal} is out of reach in {target.backend.format.title}. With every layer at "
                f"its lowest rank, where little accuracy is left, the model gives {ratio:.2f}x. "
                f"Ask for less, or let --max-drop find what is safe.{other}",
                ratio,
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
        return self._settled(overshoot)

    def _blank_ratio(self, forms: Forms) -> float:
        torch.default_generator.manual_seed(0)
        layers = {name: form.blank(self.graph.dense[name]) for name, form in forms.items()}
        for layer in layers.values():
            if (bias := getattr(layer, "bias", None)) is not None:
                bias.normal_(std=0.1)  # Converters drop a bias of zeros.
        return self._ratio(layers)

    def _ratio(self, layers: Layers, are_fitted: bool = False) -> float:
        settings, model = self.settings, self.graph.assembled(layers)
        file = self.bench.export(model, settings.target.scheme, are_fitted)
        dense = self.bench.dense_file(settings.target.scheme)
        if settings.goal.speedup:
            ratio = stats.speedup(*self.bench.race([file, dense]).rounds).ratio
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
