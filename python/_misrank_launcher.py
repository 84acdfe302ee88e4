"""The `misrank` command. It stands outside the package so that it can start without importing torch."""

import os
import runpy
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

PACKAGE = Path(__file__).parent / "misrank"


def torch_mismatch(version: str) -> str | None:
    """What to say if the package was built against another torch, whose binary interface differs."""
    built = (PACKAGE / "torch_version.txt").read_text()
    if version.split("+")[0] == built:
        return None
    return (
        f"misrank was built against torch {built}, and this is torch {version}. Rebuild it from its checkout (.) or "
        f"its git URL:\n\n    {sys.executable} -m pip install scikit-build-core && {sys.executable} -m pip install "
        "--no-build-isolation --no-deps --no-cache-dir --force-reinstall .\n"
    )


def main() -> int:
    torch = find_spec("torch")
    folder = Path(torch.origin).parent if torch and torch.origin else None
    problem = torch_mismatch(runpy.run_path(str(folder / "version.py"))["__version__"] if folder else "(missing)")
    if problem or not folder:
        print(f"misrank: {problem}", file=sys.stderr)
        return 3

    # Work is committed atomically, so these may simply end the process, as they do for any other program.
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    if any(".py:" in word for word in sys.argv[1:]):
        from misrank._command import run

        return run(sys.argv[1:])
    libraries = os.pathsep.join(filter(None, [str(folder / "lib"), os.environ.get("LD_LIBRARY_PATH")]))
    os.execve(PACKAGE / "misrank", ["misrank", *sys.argv[1:]], {**os.environ, "LD_LIBRARY_PATH": libraries})


if __name__ == "__main__":
    sys.exit(main())
