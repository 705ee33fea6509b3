"""The API page's example runs as printed."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_api_example(tmp_path, monkeypatch):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/api.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code, names)
    assert names["bundle"].file("litert").is_file()
    assert names["results"]["comparisons"][0]["speedup"]["ratio"] > 0
