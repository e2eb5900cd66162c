"""Run a command in this checkout's own virtual environment, which is set up on first use.

python run.py tlambda verify examples/diabetes.csv --target y --t 50 --scale standard
python run.py pytest
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = ROOT / ".venv"
PROGRAMS = HOME / ("Scripts" if os.name == "nt" else "bin")
EXTRAS = {
    "pytest": "test",
    "ruff": "lint",
    "mypy": "lint",
    "lint-imports": "lint",
    "zensical": "docs",
}


def install(extra: str | None) -> None:
    """Install the project with what a command needs, again whenever pyproject.toml changes."""
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = HOME / f"installed-{extra or 'base'}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Setting up {HOME.name}; this takes a minute or two, once.", file=sys.stderr)
    if not (HOME / "pyvenv.cfg").exists():
        venv.create(HOME, with_pip=True)
    project = f".[{extra}]" if extra else "."
    pip = [PROGRAMS / "python", "-m", "pip", "install", "--quiet", "--editable", project]
    if subprocess.call(pip, cwd=ROOT, stdout=sys.stderr):
        sys.exit("The installation failed; see pip's message above.")
    stamp.write_text(wanted)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("tlambda needs Python 3.11 or later.")
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    command, *arguments = sys.argv[1:]
    install(EXTRAS.get(command))
    # Run as a module, the manual's builder can import its extension from docs/.
    program = (
        [PROGRAMS / "python", "-m", command] if command == "zensical" else [PROGRAMS / command]
    )
    sys.exit(subprocess.call([*program, *arguments]))
