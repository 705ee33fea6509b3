"""Pretrained models from timm and transformers, and what they say about their own inputs."""

import copy
import json
import os
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pocketbench.errors import PocketError
from pocketbench.formats import installed_version
from pocketbench.manifest import ImageClassifier
from pocketrank.memory import bytes_as_fp32, require_bytes_within_limit

# A model, and its example inputs if it knows them.
Built = tuple[nn.Module, tuple[Tensor, ...] | None]

DEFAULT_TOKENS = 64
_PUBLIC_NAME = re.compile(r"(?:hf:|timm:(?:hf[-_]hub:)?)(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@[\w./-]+)?")


def is_public_name(source: str) -> bool:
    """Whether `source` names a model on a hub, and not a folder or a file here."""
    match = _PUBLIC_NAME.fullmatch(source)
    is_folder = match and source.startswith("hf:") and os.path.isdir(match[1])  # noqa: PTH112
    return bool(match) and not is_folder


def _require_small(build: Callable[[], nn.Module]) -> None:
    """Before anything is downloaded. The few models that need real tensors are counted later."""
    try:
        with torch.device("meta"):
            outline = build()
    except (RuntimeError, NotImplementedError):
        return
    require_bytes_within_limit(bytes_as_fp32(outline))


def _prepare(package: str, extra: str) -> None:
    installed_version(package, extra)
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def timm_model(name: str, pretrained: bool) -> nn.Module:
    _prepare("timm", "timm")
    import timm

    name = name.removeprefix("timm/")
    if pretrained:
        _require_small(lambda: timm.create_model(name))
    model: nn.Module = timm.create_model(name, pretrained=pretrained)
    return model


def timm_config(model: nn.Module) -> dict[str, Any] | None:
    config = getattr(model, "pretrained_cfg", None)
    return config if isinstance(config, dict) and "input_size" in config else None


def timm_classifier(model: nn.Module) -> ImageClassifier | None:
    """For any module that timm built, also after its layers were swapped for factorized ones."""
    if (config := timm_config(model)) is None:
        return None
    from timm.data import ImageNetInfo, infer_imagenet_subset

    subset = infer_imagenet_subset(model)
    labels = ImageNetInfo(subset).label_descriptions() if subset else config.get("label_names")
    return ImageClassifier(
        height=config["input_size"][1],
        width=config["input_size"][2],
        crop_share=config.get("crop_pct") or 1.0,
        interpolation=config.get("interpolation", "bilinear"),
        mean=list(config["mean"]),
        std=list(config["std"]),
        labels=list(labels or map(str, range(getattr(model, "num_classes", 0)))),
    )


class TextModel(nn.Module):
    """A transformers model that takes plain tensors and returns its main output."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        output: Tensor = self.model(input_ids=input_ids, attention_mask=attention_mask)[0]
        return output


class VisionModel(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixel_values: Tensor) -> Tensor:
        output: Tensor = self.model(pixel_values)[0]
        return output


def _needs_code(name: str) -> PocketError:
    return PocketError(
        f"hf:{name} needs code that transformers does not have, and pocketrank runs no code from "
        "a hub. If you trust it, load it in a function of your own, and name that as file.py:name."
    )


def _architecture(name: str, config: Any) -> Any:
    """The class that `config` names. It also sets `config` up for export."""
    import transformers

    config.use_cache = False
    # Either can name a kernel on the hub, which is code.
    config._attn_implementation = config._experts_implementation = None
    if not config.architectures:
        return transformers.MODEL_MAPPING[type(config)]
    kind = getattr(transformers, str(config.architectures[0]), None)
    if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
        raise _needs_code(name)
    return kind


def hf_model(name: str, has_weights: bool = False) -> Built:
    """A model that `has_weights` from elsewhere may turn out smaller than the dense one."""
    _prepare("transformers", "hf")
    import transformers

    settings, _ = transformers.PreTrainedConfig.get_config_dict(name)
    if "auto_map" in settings and settings.get("model_type") not in transformers.CONFIG_MAPPING:
        raise _needs_code(name)
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    kind = _architecture(name, config)
    if not has_weights:
        _require_small(lambda: kind(copy.deepcopy(config)))
    return _wrapped(
        kind.from_pretrained(name, config=config, trust_remote_code=False, weights_only=True)
    )


def hf_settings(model: Any, source: str) -> dict[str, Any] | None:
    """The configuration of an `hf:` model, without any path that it has picked up."""
    if not source.startswith("hf:") or not isinstance(model, TextModel | VisionModel):
        return None

    def public(fields: dict[str, Any]) -> dict[str, Any]:
        return {
            key: value
            for key, value in fields.items()
            if not key.endswith(("_path", "_dir", "_file"))
            and not (isinstance(value, str) and value.startswith(("/", "~/")))
        }

    return json.loads(model.model.config.to_json_string(use_diff=False), object_hook=public)


def hf_model_like(settings: dict[str, Any]) -> Built:
    """With random weights."""
    _prepare("transformers", "hf")
    import transformers

    config = transformers.AutoConfig.for_model(**settings)
    return _wrapped(_architecture(config.model_type, config)(config))


def _wrapped(model: Any) -> Built:
    config = model.config
    generator = torch.Generator().manual_seed(0)
    if model.main_input_name == "input_ids":
        ids = torch.randint(config.vocab_size, (1, DEFAULT_TOKENS), generator=generator)
        return TextModel(model), (ids, torch.ones_like(ids))
    size = getattr(config, "image_size", 224) if model.main_input_name == "pixel_values" else None
    if not isinstance(size, int):
        return VisionModel(model), None
    shape = (1, getattr(config, "num_channels", 3), size, size)
    return VisionModel(model), (torch.randn(shape, generator=generator),)
