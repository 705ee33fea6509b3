"""Reads a JSON file that carries a format version."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from pocketbench.errors import PocketError

Stored = TypeVar("Stored", bound=BaseModel)


def read_stored(path: Path, schema: type[Stored], newest: int, what: str, advice: str) -> Stored:
    try:
        fields = json.loads(path.read_bytes())
        if fields["format_version"] > newest:
            raise PocketError(
                f"{path} has format version {fields['format_version']}, and this pocketrank "
                f"reads up to {newest}. Upgrade pocketrank."
            )
        return schema.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise PocketError(f"{path} is damaged ({where}: {problem['msg']}). {advice}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise PocketError(f"{path} is not {what} ({error}). {advice}") from error
