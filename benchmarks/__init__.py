"""Benchmarks. Each runs from the project's root, as in `python -m benchmarks.jobs`."""

import compileall
from importlib.util import find_spec

# pip compiles the peers as it installs them, but not a package that is installed for editing.
for folder in find_spec("oceanverify").submodule_search_locations:
    compileall.compile_dir(folder, quiet=1)
