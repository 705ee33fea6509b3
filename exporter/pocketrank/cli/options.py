"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

Model = Annotated[
    str,
    Argument(
        help="file.py:name, package.module:name, FILE.pt2, FILE.safetensors, timm:NAME or hf:NAME."
    ),
]
Inputs = Annotated[
    list[str] | None,
    Option("--input", help="A shape (1x3x224x224, 1x128:int64) or an .npy file. Repeat for more."),
]
Weights = Annotated[Path | None, Option(help="A state dict or .safetensors file to load.")]
Out = Annotated[Path, Option(help="The bundle's folder: new, empty, or an earlier bundle.")]
To = Annotated[
    str | None,
    Option(help="Any of executorch,litert,coreml,onnx.", show_default="all that are installed"),
]
Precision = Annotated[Literal["fp32", "fp16", "int8"], Option(help="The files' number format.")]
Calibration = Annotated[
    Path | None,
    Option(help="Unlabelled real inputs: an image folder, .npy, .npz, .txt, .csv or .tsv."),
]
Labels = Annotated[
    Path | None,
    Option(help="A text file with one class name per line, in the order of the model's scores."),
]
TextColumn = Annotated[
    list[str] | None,
    Option(help="A table's column of texts, by name or by number from 1. Repeat for pairs."),
]
LabelColumn = Annotated[
    str | None, Option(help="A table's column of labels, by name or by number from 1.")
]
Prefer = Annotated[
    Literal["balanced", "speed", "size"],
    Option(help="Weights may grow to a quarter of dense, without limit, or by padding only."),
]
TuningDevice = Annotated[str | None, Option("--device", help="Tune on the phone with this serial.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
Task = Annotated[
    str | None,
    Option(
        help="What the first output is for: classifier or plain.", show_default="as the model shows"
    ),
]
