"""Nothing about this computer or its user is in a bundle or an app."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pocketrank.bundle.privacy import without_local_paths


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("No op. (full log: /home/a b (1)/logs/x.log)", "No op."),
        ("Skipped /Users/Ann Lee/My Photos/a b.txt: no image", "Skipped a b.txt: no image"),
        ('File "/a/b/net.py", line 3, and /c/d.py:4', 'File "net.py", line 3, and d.py:4'),
        ("/a/b.txt and/or ~/c/d, ../e/f or file:///g/h", "b.txt and/or d, f or h"),
        ("path=/a/b/c; ['/d/e', '/f/g']", "path=c; ['e', 'g']"),
        (f"In {Path.home()}.", "In ~."),
    ],
)
def test_a_path_shrinks_to_its_base_name(text, expected):
    assert without_local_paths(text) == expected


def test_other_slashes_stay():
    text = "1/2 of x / y, and/or (a+b)/c at https://example.org/a/b for timm/resnet18"
    assert without_local_paths(text) == text


@given(
    st.lists(st.from_regex(r"q[a-z'(é,.]{0,3}( q[a-z:).]{0,3}){0,7}", fullmatch=True), max_size=3)
)
def test_a_folder_that_exists_may_have_any_name(tmp_path_factory, names):
    folder = tmp_path_factory.mktemp("any").joinpath(*names)
    folder.mkdir(parents=True, exist_ok=True)
    assert without_local_paths(f"Skipped {folder}/a b.txt (1/2).") == "Skipped a b.txt (1/2)."
