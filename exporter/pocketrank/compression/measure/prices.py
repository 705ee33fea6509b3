"""What each layer would cost in each form: measured microseconds, or weights."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import nn

from pocketrank.capture.program import capture
from pocketrank.compression.methods import Form, Table, all_methods
from pocketrank.compression.model_graph import Site
from pocketrank.ir import Spec
from pocketrank.plan.search import Request, dense_plan, ranked_plans
from pocketrank.tune.timer import Timer

_MOST_SHARE, _MOST_RANKS = 0.92, 20


@dataclass(frozen=True)
class Prices:
    """Per layer: the dense cost, and what each worthwhile form saves of it."""

    dense: dict[str, float]
    savings: Table

    @classmethod
    def of(cls, costs: Mapping[str, tuple[float, Mapping[Form, float]]]) -> "Prices":
        savings = {
            name: {c: dense - cost for c, cost in by_form.items() if cost < 0.97 * dense}
            for name, (dense, by_form) in costs.items()
        }
        dense = {name: dense for name, (dense, _) in costs.items()}
        return cls(dense, {name: saved for name, saved in savings.items() if saved})

    @property
    def shares(self) -> Table:
        return {
            name: {form: 1 - saved / self.dense[name] for form, saved in by_form.items()}
            for name, by_form in self.savings.items()
        }


def weight_count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _weights_of_forms(site: Site) -> dict[Form, int]:
    """For each method that suits the layer, the ranks that leave fewer weights, lowest first."""
    forms, dense = dict[Form, int](), weight_count(site.dense)
    for method in (method for method in all_methods().values() if method.suits(site.dense)):
        found, count = [], 0
        for rank in method.ranks:
            lower, count = count, weight_count(method.blank(site.dense, rank, device="meta"))
            if not lower < count <= _MOST_SHARE * dense:
                break
            if count >= method.least_share * dense:
                found.append((Form(method.name, rank), count))
        # Of many, keep the highest ranks and every third low one.
        forms |= dict(found[:-_MOST_RANKS:3] + found[-_MOST_RANKS:])
    return forms


def size_prices(sites: Iterable[Site]) -> Prices:
    return Prices.of({s.name: (weight_count(s.dense), _weights_of_forms(s)) for s in sites})


def _specs(site: Site, weights: Mapping[Form, int]) -> dict[Form, Spec]:
    """Each form as the planner sees it. A trace takes long, so the highest rank's is cut down."""
    specs, highest = {}, dict[str, tuple[Spec, int]]()
    for form, count in reversed([*weights.items()]):
        if form.method in highest:
            spec, others = highest[form.method]
            sizes = (min(n, form.rank) if i in spec.bonds else n for i, n in enumerate(spec.sizes))
            if (cut := replace(spec, sizes=tuple(sizes))).weights + others == count:
                specs[form] = cut
                continue
        program = capture(
            form.blank(site.dense), torch.zeros(site.input_shape), shares_weights=True
        )
        whole = [
            x.spec for x in program.layers if x.spec.dense_weights >= site.dense.weight.numel()
        ]
        if not whole:
            continue  # The planner does not take it as one layer, so it would gain no speed.
        specs[form], highest[form.method] = whole[0], (whole[0], count - whole[0].weights)
    return dict(reversed(specs.items()))


def _latencies(
    site: Site, weights: Mapping[Form, int], timer: Timer
) -> tuple[float, dict[Form, float]]:
    """The time of the plans that the export will take."""
    costs, specs = timer.backend.costs, _specs(site, weights)
    requests = {form: Request(spec, costs, spec.inputs) for form, spec in specs.items()}
    if not requests:
        return 0.0, {}
    dense = dense_plan(min(requests.values(), key=lambda request: request.spec.dense_weights))
    plans = {form: ranked_plans(request, "size")[0] for form, request in requests.items()}
    plans = {form: plan for form, plan in plans.items() if plan.flops <= _MOST_SHARE * dense.flops}
    dense_us, *times = timer.microseconds([plan.ops for plan in (dense, *plans.values())])
    return dense_us or 0.0, {form: time for form, time in zip(plans, times, strict=True) if time}


def latency_prices(sites: Iterable[Site], timer: Timer, advance: Callable[[], None]) -> Prices:
    """Layers of one shape are timed once. A table lookup takes no time worth saving."""
    timed: dict[object, tuple[float, dict[Form, float]]] = {}
    costs = {}
    for site in sites:
        if not isinstance(site.dense, nn.Embedding):
            weights = _weights_of_forms(site)
            key = (repr(site.dense), site.input_shape, *weights)
            timed[key] = costs[site.name] = timed.get(key) or _latencies(site, weights, timer)
        advance()
    return Prices.of(costs)
