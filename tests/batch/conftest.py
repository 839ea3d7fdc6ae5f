import shutil

import pytest
from batch.archives import configure, run_config, table, write_archive


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@pytest.fixture(scope="session")
def _original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    write_archive(folder)
    return folder


@pytest.fixture(scope="session")
def _finished(_original, tmp_path_factory):
    folder = shutil.copytree(_original, tmp_path_factory.mktemp("finished") / "archive")
    run_config(configure(folder))
    return folder


@pytest.fixture(scope="session")
def clean(_finished):
    """The daily scores of an undisturbed run of the default config."""
    return table(_finished, "daily")


@pytest.fixture
def archive(_original, tmp_path):
    return shutil.copytree(_original, tmp_path / "archive")


@pytest.fixture
def finished(_finished, tmp_path):
    """The archive after a run, moved to another folder."""
    return shutil.copytree(_finished, tmp_path / "archive")
