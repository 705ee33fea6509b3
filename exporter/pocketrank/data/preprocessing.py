"""Each model's own way from an image or a text to its inputs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from pocketbench.errors import PocketError
from pocketrank.data.dataset import Batch
from pocketrank.data.images import Preprocess
from pocketrank.data.labels import ClassNames
from pocketrank.models.hubs import DEFAULT_TOKENS, TextModel, VisionModel, timm_config


def _hub_config(model: nn.Module) -> Any:
    return model.model.config if isinstance(model, TextModel | VisionModel) else None


def _hub_part(kind: Any, model: nn.Module) -> Any:
    """The tokenizer or image processor that lies beside the model's weights."""
    if not (name := _hub_config(model).name_or_path):
        raise PocketError(
            "This saved model does not record its folder, which says how to read text and images. "
            "Name the model as hf:FOLDER, and give the saved file as --weights."
        )
    return kind.from_pretrained(name, trust_remote_code=False)


def class_names(model: nn.Module) -> ClassNames:
    if config := _hub_config(model):
        names = [config.id2label[number] for number in sorted(config.id2label)]
        return [[name, *name.split(", ")] for name in names]
    if (config := timm_config(model)) is None:
        return []
    from timm.data import ImageNetInfo, infer_imagenet_subset

    if not (subset := infer_imagenet_subset(model)):
        return [[name] for name in config.get("label_names") or []]
    info = ImageNetInfo(subset)
    described = zip(info.label_names(), info.label_descriptions(detailed=False), strict=True)
    return [[synset, words, *words.split(", ")] for synset, words in described]


def takes_images(model: nn.Module) -> bool:
    has_own = callable(getattr(model, "preprocess", None))
    return has_own or isinstance(model, VisionModel) or timm_config(model) is not None


def image_preprocessing(model: nn.Module, example: Batch | None) -> Preprocess:
    """The model's own `preprocess` attribute, or what timm or transformers say about it."""
    if callable(own := getattr(model, "preprocess", None)):
        return lambda image: torch.as_tensor(own(image))
    if config := timm_config(model):
        from timm.data import create_transform, resolve_data_config

        size = {"input_size": tuple(example[0].shape[-3:])} if example else {}
        settings = resolve_data_config(size, pretrained_cfg=config)
        transform = create_transform(**settings)
        mode = "L" if settings["input_size"][0] == 1 else "RGB"
        return lambda image: transform(image.convert(mode))
    if isinstance(model, VisionModel):
        from transformers import AutoImageProcessor

        processor = _hub_part(AutoImageProcessor, model)
        return lambda image: processor(image, return_tensors="pt")["pixel_values"][0]
    # Guessing would fit the model to inputs that it never sees, and nothing would show it.
    raise PocketError(
        "This model does not say how it preprocesses images. Give it a `preprocess` attribute "
        "that turns a PIL image into one input tensor, or pass the inputs as an .npy file."
    )


def tokenizer(model: nn.Module, example: Batch | None) -> Callable[..., dict[str, Tensor]]:
    """A function of a list of texts, or of two lists for pairs."""
    if not isinstance(model, TextModel):
        raise PocketError("Text needs an hf: model's tokenizer. Pass token ids as an .npz file.")
    from transformers import AutoTokenizer

    own = _hub_part(AutoTokenizer, model)
    own.pad_token = own.pad_token or own.eos_token
    length = example[0].shape[-1] if example else DEFAULT_TOKENS

    def tokenize(*texts: list[str]) -> dict[str, Tensor]:
        options = {"padding": "max_length", "truncation": True, "max_length": length}
        return dict(own(*texts, return_tensors="pt", return_attention_mask=True, **options))

    return tokenize
