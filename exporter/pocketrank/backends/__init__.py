"""One folder per model format."""

from pocketbench.errors import PocketError
from pocketrank.backends import coreml, executorch, litert, onnx
from pocketrank.backends.base import Backend

BACKENDS = {
    backend.name: backend
    for backend in (executorch.BACKEND, litert.BACKEND, coreml.BACKEND, onnx.BACKEND)
}
ALIASES = {"tflite": "litert", "pte": "executorch", "onnxruntime": "onnx", "mlpackage": "coreml"}


def backend_named(name: str) -> Backend:
    key = name.strip().lower()
    if ALIASES.get(key, key) not in BACKENDS:
        raise PocketError(f"There is no format {name!r}. Choose from {', '.join(BACKENDS)}.")
    return BACKENDS[ALIASES.get(key, key)]
