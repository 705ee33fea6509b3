"""How a long task says what it is doing."""

from collections.abc import Callable

Progress = Callable[[str], object]
