"""The manual's samples and notebooks run, and its reference is current."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

pytestmark = pytest.mark.manual
ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [p for p in PAGES if samples(p, language)], ids=lambda p: p.name
    )


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "oceanverify-demo"
    subprocess.run([sys.executable, "-m", "oceanverify", "demo", folder], check=True)
    return folder


@pytest.fixture
def _beside_the_demo(demo, tmp_path, monkeypatch):
    shutil.copytree(demo, tmp_path / demo.name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    yield
    plt.close("all")


@pages_with("python")
@pytest.mark.usefixtures("_beside_the_demo")
def test_python_samples_run(page):
    names = {}
    for sample in samples(page, "python"):
        exec(compile(sample, page.name, "exec"), names)
    assert "ov" in names


@pages_with("sh")
@pytest.mark.usefixtures("_beside_the_demo")
def test_commands_run(page):
    """Benchmarks are too long for a test, and the Slurm tests cover `sbatch`."""
    for sample in samples(page, "sh"):
        if not sample.startswith(("python ", "sbatch ")):
            done = subprocess.run(["sh", "-ec", sample], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr


@pages_with("py")
def test_samples_for_other_files_run_on_real_ones(page, data, monkeypatch):
    monkeypatch.chdir(data)
    import oceanverify as ov

    for sample in samples(page, "py"):
        names = {"ov": ov}
        exec(compile(sample, page.name, "exec"), names)
        assert len(names) > 2


def test_profiles_by_depth_and_lead_take_five_lines():
    lines = samples(ROOT / "docs/argo.md", "python")[0].splitlines()
    assert len([line for line in lines if line]) <= 5


@pytest.mark.parametrize("path", sorted(ROOT.glob("docs/examples/*.ipynb")), ids=lambda p: p.name)
def test_notebooks_run(path):
    import nbclient
    import nbformat

    notebook = nbclient.execute(nbformat.read(path, 4))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 3


def test_the_reference_is_current():
    for path, text in runpy.run_path(ROOT / "docs/make_reference.py")["pages"]().items():
        assert path.read_text("utf-8") == text, "run python docs/make_reference.py"
