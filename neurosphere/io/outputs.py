"""Outputs that appear whole or not at all."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from neurosphere.errors import NO_ROOM, mended_by
from neurosphere.io.files import PathLike, listing

_PARTIAL = ".partial-"


@contextmanager
def staged_output(
    folder: PathLike, *, force: bool, names: Iterable[str], inputs: Iterable[Path | None] = ()
) -> Iterator[Path]:
    """Yield a temporary folder whose files move into ``folder`` once the block has succeeded.

    Parameters
    ----------
    folder : path
        Made if need be, and removed again if the block then fails. Other files in it are left alone, but
        what killed runs had staged there is cleared.
    force : bool
        Replace files that exist.
    names : iterable of str
        The files to come. They are checked on entry, so that a refusal comes before the costly work.
    inputs : iterable of path or None
        Files that not even ``force`` replaces. They are looked at only if one of ``names`` exists.
    """
    folder = Path(folder)
    with _made(folder), ExitStack() as cleanup:
        with _writing(folder):
            _clear_abandoned(folder)
            targets = [folder / name for name in names]
            _spare_inputs(targets, inputs)
            _check_free(targets, force)
            # Inside the folder, because a rename is atomic only within one file system.
            staging = folder / f"{_PARTIAL}{uuid.uuid4().hex[:12]}"
            cleanup.enter_context(_locked(_lock_of(staging)))
            cleanup.callback(shutil.rmtree, staging, ignore_errors=True)
            staging.mkdir()
        try:
            yield staging
        except OSError as error:
            if error.errno in NO_ROOM:
                raise _unwritable(folder, error) from None
            raise
        moves = {
            file: folder / file.relative_to(staging) for file in sorted(staging.rglob("*")) if file.is_file()
        }
        with _writing(folder):
            staging.stat()  # if it has been removed, having nothing to move is no success
            _check_free(moves.values(), force)
            for target in moves.values():
                target.parent.mkdir(parents=True, exist_ok=True)
            _move_together(moves, staging)


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Hold a folder for a long run, whose checkpoints a second process would overwrite."""
    with _made(folder), ExitStack() as cleanup:
        with _writing(folder):
            try:
                cleanup.enter_context(_locked(folder / ".running.lock"))
            except Timeout:
                raise FileExistsError(
                    f"another process is writing {folder}; start one task only, or choose another output."
                ) from None
        yield


@contextmanager
def staged_file(path: PathLike, *, force: bool, inputs: Iterable[Path | None] = ()) -> Iterator[Path]:
    """Yield a temporary path of the same name, which becomes ``path`` once the block has succeeded."""
    path = Path(path)
    with staged_output(path.parent, force=force, names=[path.name], inputs=inputs) as staging:
        yield staging / path.name


def check_output(folder: PathLike, *, force: bool, names: Iterable[str]) -> None:
    """Refuse now what `staged_output` would refuse after a long run. It leaves ``folder`` made."""
    with staged_output(folder, force=force, names=names):
        pass


def leftovers(folder: Path, names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    """Warn of files that fit ``patterns`` but are not among ``names``, and so could pass for this run's."""
    others = sorted({path.name for pattern in patterns for path in folder.glob(pattern)} - set(names))
    return [f"{folder} also holds {listing(others)}, which this run did not write."] if others else []


@contextmanager
def _made(folder: Path) -> Iterator[None]:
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


@contextmanager
def _locked(path: Path) -> Iterator[bool]:
    """Raise `Timeout` if a living process holds the lock. Yield whether the file system has locks at all."""
    lock = FileLock(path, blocking=False, mode=0o666)
    try:
        lock.acquire()
    except (NotImplementedError, OSError) as error:
        if isinstance(error, Timeout):
            raise
    try:
        yield lock.is_locked
    finally:
        with suppress(OSError):
            path.unlink()
        lock.release()


def _lock_of(staging: Path) -> Path:
    return staging.with_name(f"{staging.name}.lock")


def _clear_abandoned(folder: Path) -> None:
    """A staging folder is locked before it is made, and the system frees the lock when its process dies."""
    for staging in filter(Path.is_dir, folder.glob(f"{_PARTIAL}*")):
        with suppress(Timeout), _locked(_lock_of(staging)) as abandoned:
            if abandoned:
                shutil.rmtree(staging, ignore_errors=True)


def _spare_inputs(targets: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    existing = [target for target in targets if target.exists()]
    for source in inputs if existing else ():
        if source and source.exists() and any(map(source.samefile, existing)):
            raise FileExistsError(f"{source} is an input, and would be replaced; choose another output.")


def _move_together(moves: dict[Path, Path], staging: Path) -> None:
    """Move every file or none. Old files leave first, so that even a kill cannot mix two runs."""
    if len(moves) == 1:
        Path.replace(*moves.popitem())
        return
    aside = Path(tempfile.mkdtemp(prefix="replaced-", dir=staging))
    old = [target for target in moves.values() if os.path.lexists(target)]
    steps = [(target, aside / f"{number}-{target.name}") for number, target in enumerate(old)]
    begun = []
    try:
        for source, target in [*steps, *moves.items()]:
            begun.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(begun):
            if not os.path.lexists(source):
                target.replace(source)
        raise


def _check_free(targets: Iterable[Path], force: bool) -> None:
    for target in targets:
        if target.is_dir():
            raise FileExistsError(
                f"{target} is a folder, where a file is to be written; choose another output."
            )
        if os.path.lexists(target) and not force:
            error = FileExistsError(f"{target} already exists; replace it, or choose another output.")
            raise mended_by(error, "force")


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is None:  # already worded
            raise
        raise _unwritable(folder, error) from None


def _unwritable(folder: Path, error: OSError) -> ValueError:
    in_the_way = isinstance(error, FileExistsError | NotADirectoryError)
    cause = "a file is in its place" if in_the_way else error.strerror
    remedy = "the disk or your quota is full, so free some space or " * (error.errno in NO_ROOM)
    return ValueError(f"The folder {folder} cannot be written ({cause}); {remedy}choose another output.")
