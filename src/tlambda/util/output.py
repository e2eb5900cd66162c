"""Writing a file so that a failure leaves any existing one as it was."""

import os
import shutil
import tempfile
from pathlib import Path

from tlambda.errors import InputError


def require_writable(path: str | os.PathLike[str]) -> Path:
    """Refuse an output path before the work is done rather than after."""
    target = Path(path).resolve()
    if target.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {Path(path).parent}")
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    if not all(os.access(place, os.W_OK) for place in (target.parent, target) if place.exists()):
        raise InputError(f"cannot write {path}: permission denied")
    return target


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    target = require_writable(path)
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".tlambda-") as folder:
            draft = Path(folder, target.name)
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
