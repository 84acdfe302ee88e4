"""Prints the folder and the version of the torch to build against, as a CMake list."""

import runpy
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

spec = find_spec("torch")
if spec is None or spec.origin is None:
    sys.exit(f"{sys.executable} has no torch. Install it first, or leave out --no-build-isolation.")
folder = Path(spec.origin).parent

# An isolated pip build hides the user's torch behind the newest one, but the package will run with the user's.
installed = Path(sysconfig.get_path("platlib")) / "torch"
if "pip-build-env" in str(folder) and (installed / "version.py").exists():
    folder = installed
print(folder, runpy.run_path(str(folder / "version.py"))["__version__"].split("+")[0], sep=";")
