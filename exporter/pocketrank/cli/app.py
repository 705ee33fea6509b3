"""`pocketrank app`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from pocketrank.cli.terminal import say

RACE_ONLY = (
    "The bundle names no image preprocessing or labels, so the app can only race it. For "
    "predictions from photos, export a timm model, or pass image_classifier= to pocketrank.export. "
    "Your own code can feed the model any inputs; see docs/app-integration.md."
)


def app(
    platform: Annotated[Literal["android", "ios"], Argument(help="The kind of project.")],
    bundle: Annotated[Path, Argument(help="A bundle's folder.")],
    out: Annotated[Path, Option(help="The project's folder: new or empty.")],
    to: Annotated[
        str | None,
        Option(help="The formats to include, such as litert.", show_default="all in the bundle"),
    ] = None,
) -> None:
    """Write a demo app that classifies photos and races the model against dense."""
    from pocketbench.formats import FORMATS
    from pocketrank.apps import PLATFORMS, write_app

    manifest = write_app(platform, bundle, out, to)
    runtimes = ", ".join(entry.title for entry in FORMATS.values() if manifest.file(entry.name))
    say(f"Wrote {out}, with {runtimes}. {PLATFORMS[platform].next_step}")
    if not manifest.image_classifier:
        say(RACE_ONLY)
