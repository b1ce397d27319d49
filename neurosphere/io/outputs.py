"""Outputs that appear whole or not at all, and that replace only what the run owns."""

import errno
import os
import shutil
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from neurosphere.errors import NO_ROOM
from neurosphere.io.files import PathLike
from neurosphere.io.locks import holding
from neurosphere.io.ownership import Claim, files_in, refuse_inputs
from neurosphere.io.reads import Reads, watching

_STAGING = ".partial-"
_DIGITS = 12


@contextmanager
def staged_output(
    folder: PathLike,
    kind: str | None,
    *,
    force: bool,
    names: Iterable[str] = (),
    update: bool = False,
    keep: Collection[str] = (),
    unrecorded: Mapping[str, Collection[str]] | None = None,
) -> Iterator[Path]:
    """Yield a temporary folder whose files move into ``folder`` once the block has succeeded.

    No file that the command reads is ever replaced or removed.

    Parameters
    ----------
    folder : path
        Made if need be, and removed again if the block then fails.
    kind : str or None
        What sort of result this is. The folder records its files and inputs, and it takes the place of
        the whole earlier result of that kind. One that a kill left incomplete needs no ``force``.
        None, for a single file, keeps no record.
    force : bool
        Replace files that exist.
    names : iterable of str
        Files to come, which are checked on entry, so that a refusal comes before the costly work.
    update : bool
        Replace recorded files without ``force``, but none that the user has made or edited.
    keep : collection of str
        Files of the earlier result that stay as part of this one, such as the other hemisphere's.
    unrecorded : mapping
        By kind, the files that a release without records is known to have written here.
    """
    folder, names = Path(folder), list(names)
    claim = Claim(folder, kind, force, update, keep, unrecorded or {})
    with _making(folder), ExitStack() as cleanup:
        with _writing(folder):
            _clear_abandoned(folder)
            claim.check(names)
            # Inside the folder, because a rename is atomic only within one file system.
            work = folder / f"{_STAGING}{uuid.uuid4().hex[:_DIGITS]}"
            cleanup.enter_context(holding(work.with_suffix(".lock")))
            cleanup.callback(shutil.rmtree, work, ignore_errors=True)
            (staging := work / "new").mkdir(parents=True)
        targets = [folder / name for name in names]
        cleanup.enter_context(watching(Reads(lambda path: refuse_inputs(targets, [path]))))
        with naming_full_disk(staging, folder):
            yield staging
        with _writing(folder):
            staging.stat()  # if it has been removed, having nothing to move is no success
            if files_in(staging):
                claim.publish(staging)


@contextmanager
def staged_file(path: PathLike, *, force: bool) -> Iterator[Path]:
    """Yield a temporary path of the same name, which becomes ``path`` once the block has succeeded."""
    path = Path(path)
    with staged_output(path.parent, None, force=force, names=[path.name]) as staging:
        yield staging / path.name


def check_output(folder: PathLike, kind: str | None, *, force: bool, names: Iterable[str] = ()) -> None:
    """Refuse now what `staged_output` would refuse after a long run. It leaves ``folder`` made."""
    with staged_output(folder, kind, force=force, names=names):
        pass


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Hold a folder for a long run, whose checkpoints a second process would overwrite."""
    with _making(folder), ExitStack() as cleanup:
        with _writing(folder):
            try:
                cleanup.enter_context(holding(folder / ".running.lock"))
            except Timeout:
                raise FileExistsError(
                    f"another process is writing {folder}; start one task only, or choose another output."
                ) from None
        yield


@contextmanager
def _making(folder: Path) -> Iterator[None]:
    """Make a folder, and remove it again if the block fails."""
    new_folders = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    try:
        with _writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        yield
    except BaseException:
        for each in new_folders:
            with suppress(OSError):  # another job may have begun to use it
                each.rmdir()
        raise


def _clear_abandoned(folder: Path) -> None:
    """A staging folder's lock is made first and removed last, so one without a lock is not ours."""
    for lock in folder.glob(f"{_STAGING}{'[0-9a-f]' * _DIGITS}.lock"):
        work = lock.with_suffix("")
        if work.is_dir():
            with suppress(Timeout), holding(lock) as abandoned:
                if abandoned:
                    shutil.rmtree(work, ignore_errors=True)


@contextmanager
def naming_full_disk(staging: Path, folder: Path) -> Iterator[None]:
    """Each library words a failed write in its own way, so ask the system by writing on."""
    try:
        yield
    except (ValueError, FileNotFoundError, FileExistsError):
        raise
    except Exception as error:
        cause, newest = error, [staging / "probe", *files_in(staging)][-1]
        target = folder / newest.relative_to(staging) if newest.exists() else folder
        try:
            with newest.open("ab") as file:
                file.write(bytes(2**16))
        except OSError as refusal:
            cause = refusal if refusal.errno in NO_ROOM else error
        if isinstance(cause, OSError) and cause.errno in NO_ROOM:
            raise _unwritable(target, cause) from None
        raise


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is None:  # already worded
            raise
        raise _unwritable(folder, error) from None


def _unwritable(path: Path, error: OSError) -> ValueError:
    cause, remedy = error.strerror, "choose another output"
    if isinstance(error, FileExistsError | NotADirectoryError):
        cause = "a file is in its place"
    elif error.errno == errno.EFBIG:
        remedy = f"raise the limit on a file's size (`ulimit -f`), free some space or {remedy}"
    elif error.errno in NO_ROOM:
        remedy = f"the disk or your quota is full, so free some space or {remedy}"
    return ValueError(f"{path} cannot be written ({cause}); {remedy}.")
