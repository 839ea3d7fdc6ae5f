"""Draw the figures of plots.md, by running its own code on the demo's synthetic data."""

import contextlib
import re
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

from oceanverify.demo import write_ocean

DOCS = Path(__file__).resolve().parent
CODE_THEN_FIGURE = re.compile(r"```python\n(.*?)```\s*!\[.*?\]\((.*?)\)", re.DOTALL)

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_ocean("oceanverify-demo")
        names: dict = {}
        for code, path in CODE_THEN_FIGURE.findall((DOCS / "plots.md").read_text("utf-8")):
            exec(code, names)
            plt.savefig(DOCS / path, dpi=110)
            plt.close("all")
