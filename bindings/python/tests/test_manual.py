"""The examples in the manual."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_each_example_runs(page, tmp_path, monkeypatch, serve):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    address, names = serve().address, {}
    for example in examples:
        exec(example.replace("127.0.0.1:7411", address), names)  # noqa: S102
