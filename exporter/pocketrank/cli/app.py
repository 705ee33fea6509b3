"""`pocketrank app`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from pocketrank.cli.terminal import say


def app(
    platform: Annotated[Literal["android", "ios"], Argument(help="The kind of project.")],
    bundle: Annotated[Path, Argument(help="A bundle's folder.")],
    out: Annotated[Path, Option(help="The project's folder: new or empty.")],
) -> None:
    """Write a demo app that classifies photos and races the model against dense."""
    from pocketrank.apps import PLATFORMS, write_app

    write_app(platform, bundle, out)
    say(f"Wrote {out}. {PLATFORMS[platform].next_step}")
