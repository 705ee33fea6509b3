"""Where the Android and iOS projects are, in a wheel or in a clone."""

import shutil
from pathlib import Path

BUILD_PRODUCTS = ("build", ".gradle", ".kotlin", ".idea", "local.properties", "xcuserdata")


def copy_template(platform: str, destination: Path) -> None:
    package, name = Path(__file__).parent, f"{platform}_demo"
    source = package / name if (package / name).is_dir() else package.parents[1] / name
    ignore = shutil.ignore_patterns(*BUILD_PRODUCTS)
    shutil.copytree(source, destination, ignore=ignore, dirs_exist_ok=True)
