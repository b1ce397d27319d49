"""Opening an input: the run notes it, and a file that cannot be read gets a one-line message."""

import errno
import gzip
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from isal import isal_zlib

from neurosphere.io.reads import note_read

PathLike = str | os.PathLike[str]

#: What `reading` raises.
UNREADABLE = (ValueError, FileNotFoundError)

#: How the files start that a clone or a download leaves in place of the content.
_STAND_INS = {
    b"version https://git-lfs": "a Git LFS pointer, not the data; fetch it with `git lfs pull`",
    b"/annex/objects/": "a git-annex pointer, not the data; fetch it with `datalad get` or `git annex get`",
    b"<!doctype html": "a web page, not the data; download the file itself",
}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Note ``path`` as an input, check that it has content, and word whatever goes wrong as it is read."""
    try:
        _require_content(path)
        note_read(path)
        yield
    except (FileNotFoundError, FileExistsError):
        raise
    except EOFError:
        raise ValueError(f"{path} is truncated; copy or download it again.") from None
    except (zlib.error, isal_zlib.error, gzip.BadGzipFile):  # type: ignore[misc]
        raise ValueError(f"{path} is corrupt or is not gzip data; copy or download it again.") from None
    except MemoryError:
        raise ValueError(f"{path} does not fit in memory; crop it or use a larger machine.") from None
    except OSError as error:
        if error.errno in (errno.ENOMEM, errno.EMFILE):  # no fault of this file's
            raise
        cause = error.strerror or "read error"
        raise ValueError(f"{path} cannot be read ({cause}); check the path and its permissions.") from None


def read_small(path: Path, limit: int) -> bytes:
    """The content of a text file that has no reason to be over ``limit`` bytes."""
    with reading(path), path.open("rb") as file:
        content = file.read(limit + 1)
    if len(content) > limit:
        raise ValueError(f"{path} is over {limit >> 20} MiB, the limit; check that it is the right file.")
    return content


def _require_content(path: Path) -> None:
    if not path.exists():
        if path.is_symlink():
            raise FileNotFoundError(
                f"{path} is a link to a file that is not there; fetch it (in a DataLad study, `datalad get`)."
            )
        raise FileNotFoundError(f"{path} does not exist; check the path.")
    if not path.is_file():
        raise ValueError(f"{path} is {'a folder, ' if path.is_dir() else ''}not a file; give a file's path.")
    if path.stat().st_size == 0:
        raise ValueError(f"{path} is empty; copy or download it again.")
    refuse_stand_in(path)


def refuse_stand_in(path: Path) -> None:
    """Name a pointer or a web page as such, before a parser calls it corrupt."""
    if not path.is_file():
        return
    with path.open("rb") as file:
        start = file.read(64).lstrip().lower()
    for signature, cause in _STAND_INS.items():
        if start.startswith(signature):
            raise ValueError(f"{path} is {cause}.")


def listing(items: Iterable[object], limit: int = 6) -> str:
    """Join the first few items for a message.

    >>> listing(range(5), limit=3)
    '0, 1, 2 and 2 more'
    """
    words = [str(item) for item in items]
    return ", ".join(words[:limit]) + (f" and {len(words) - limit} more" if len(words) > limit else "")
