"""Where the Android and iOS projects are, in a wheel or in a clone."""

import re
import shutil
from collections.abc import Collection
from pathlib import Path

BUILD_PRODUCTS = ("build", ".gradle", ".kotlin", ".idea", "local.properties", "xcuserdata")
ANDROID_RUNTIMES = "pocketrank/src/main/resources/pocketrank-runtimes.properties"


def copy_template(platform: str, destination: Path) -> None:
    package, name = Path(__file__).parent, f"{platform}_demo"
    source = package / name if (package / name).is_dir() else package.parents[1] / name
    ignore = shutil.ignore_patterns(*BUILD_PRODUCTS)
    shutil.copytree(source, destination, ignore=ignore, dirs_exist_ok=True)


def keep_android_runtimes(project: Path, formats: Collection[str]) -> None:
    """Make the other runtimes' lines comments, which leaves them out of the build."""
    listing = project / ANDROID_RUNTIMES
    others = re.compile(rf"^(?!(?:{'|'.join(formats)})=)(?=\w)", re.MULTILINE)
    listing.write_text(others.sub("#", listing.read_text(encoding="utf-8")), encoding="utf-8")
