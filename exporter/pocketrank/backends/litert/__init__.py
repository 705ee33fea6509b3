"""LiteRT (TFLite), with its XNNPACK delegate."""

from pocketrank.backends.base import Backend
from pocketrank.backends.litert.convert import convert, load
from pocketrank.backends.litert.read import read
from pocketrank.plan.cost import XNNPACK

BACKEND = Backend("litert", ("litert-torch", "ai-edge-litert"), XNNPACK, load, convert, read)
