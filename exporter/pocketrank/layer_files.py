"""Writes one layer of a bundle as model files of its own, for `bench --profile`."""

from functools import cache
from threading import Lock

from pocketbench.manifest import LayerRecord
from pocketbench.measure import LayerFiles
from pocketrank.backends import select_backends
from pocketrank.backends.processes import in_process, new_log
from pocketrank.plan.ops import ops_from_json

MAX_DENSE_BYTES = 256 * 2**20

_log = cache(new_log)
_one_at_a_time = Lock()  # Phones ask from threads of their own.


def write_layer(layer: LayerRecord, format_name: str) -> LayerFiles:
    """The files hold the planned operations with random weights, as tuning timed them."""
    plan = layer.plans.get(format_name)
    if not plan or not plan.probe:
        return LayerFiles([], "cannot be timed alone")
    probes, note = [plan.probe], None
    if plan.dense_probe and 4 * layer.dense_weights <= MAX_DENSE_BYTES:
        probes.append(plan.dense_probe)
    else:
        note = "too large as a dense layer"
    (backend,), _ = select_backends([format_name])
    with _one_at_a_time:
        contents = [
            in_process(_log(), backend, backend.probe, ops_from_json(probe)) for probe in probes
        ]
    return LayerFiles(contents, note)
