"""MRtrix3's programs as typed calls on files. No shell is involved."""

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from neurosphere.io.files import PathLike
from neurosphere.parallel import available_threads

__all__ = ["Mrtrix", "MrtrixError"]

Argument = str | int | float | Path
_COLOUR_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class MrtrixError(OSError):
    """A program is missing or has failed. The message holds the program's own."""


@dataclass(frozen=True)
class Mrtrix:
    """Runs MRtrix3's programs from the PATH.

    Parameters
    ----------
    threads : int, optional
        By default, all that the process may use.
    force : bool
        Whether to replace outputs that exist.
    seed : int, optional
        For the programs that draw random numbers. They repeat a result only on one thread.
    """

    threads: int | None = None
    force: bool = False
    seed: int | None = None

    def dwi2response(
        self,
        scan: PathLike,
        responses: Sequence[PathLike],
        *,
        grad: PathLike | None = None,
        mask: PathLike | None = None,
        erode: int | None = None,
    ) -> None:
        """Estimate responses by the dhollander algorithm.

        Parameters
        ----------
        scan : path
        responses : three paths
            The WM, GM and CSF files to write.
        grad, mask : path, optional
            A ``.b`` table, which a ``.mif`` with its own does not need, and the voxels to use.
        erode : int, optional
            Passes of erosion of the mask.

        References
        ----------
        Dhollander et al., ISMRM 2019, 555.
        """
        files = _paths(scan, *responses)
        options = _files(grad=grad, mask=mask) + _values(erode=erode, scratch=files[-1].parent)
        self.run("dwi2response", "dhollander", *files, *options)

    def dwi2fod(
        self,
        scan: PathLike,
        tissues: Sequence[tuple[PathLike, PathLike]],
        *,
        grad: PathLike | None = None,
        mask: PathLike | None = None,
        directions: PathLike | None = None,
    ) -> None:
        """Run MSMT-CSD.

        Parameters
        ----------
        scan : path
        tissues : sequence of (path, path)
            Each response, and the image to write.
        grad, mask : path, optional
            A ``.b`` table, which a ``.mif`` with its own does not need, and the voxels to use.
        directions : path, optional
            Where the FOD is kept non-negative.

        References
        ----------
        Jeurissen et al., NeuroImage 103, 2014.
        """
        options = _files(grad=grad, mask=mask, directions=directions)
        self.run("dwi2fod", "msmt_csd", *_paths(scan, *_flat(tissues)), *options)

    def ss3t_csd_beta1(
        self, scan: PathLike, tissues: Sequence[tuple[PathLike, PathLike]], *, mask: PathLike | None = None
    ) -> None:
        """Run the MRtrix3Tissue fork's SS3T-CSD, for WM, GM and CSF.

        Parameters
        ----------
        scan : path
            A ``.mif`` that holds its gradient table.
        tissues : sequence of (path, path)
            Each response, and the image to write.
        mask : path, optional

        References
        ----------
        Dhollander and Connelly, ISMRM 2016, 3010.
        """
        files = _paths(scan, *_flat(tissues))
        self.run("ss3t_csd_beta1", *files, *_files(mask=mask, scratch=files[-1].parent))

    def mtnormalise(
        self, tissues: Sequence[tuple[PathLike, PathLike]], *, mask: PathLike, field: PathLike | None = None
    ) -> None:
        """Normalise the tissues' intensity.

        Parameters
        ----------
        tissues : sequence of (path, path)
            Each image, and the one to write.
        mask : path
        field : path, optional
            Where to write what they are divided by.

        References
        ----------
        Raffelt et al., ISMRM 2017, 3541.
        """
        self.run("mtnormalise", *_paths(*_flat(tissues)), *_files(mask=mask, check_norm=field))

    def sh2peaks(
        self,
        fod: PathLike,
        peaks: PathLike,
        *,
        count: int | None = None,
        threshold: float | None = None,
        mask: PathLike | None = None,
    ) -> None:
        """Find the peaks of a FOD image.

        Parameters
        ----------
        fod, peaks : path
            The image to read, and the one to write, with three volumes for each peak.
        count : int, optional
        threshold : float, optional
            The least amplitude.
        mask : path, optional
        """
        self.run(
            "sh2peaks", *_paths(fod, peaks), *_values(num=count, threshold=threshold), *_files(mask=mask)
        )

    def tckgen(
        self,
        fod: PathLike,
        tracks: PathLike,
        *,
        seed_image: PathLike,
        select: int | None = None,
        mask: PathLike | None = None,
        algorithm: Literal["iFOD2", "iFOD1", "SD_STREAM"] | None = None,
        cutoff: float | None = None,
    ) -> None:
        """Track streamlines.

        Parameters
        ----------
        fod, tracks : path
            The image to read, and the ``.tck`` file to write.
        seed_image, mask : path
            Where streamlines start and, optionally, where they may run.
        select : int, optional
            How many to keep.
        algorithm : {"iFOD2", "iFOD1", "SD_STREAM"}, optional
        cutoff : float, optional
            The amplitude at which they stop.
        """
        options = _values(select=select, algorithm=algorithm, cutoff=cutoff)
        self.run("tckgen", *_paths(fod, tracks), *_files(seed_image=seed_image, mask=mask), *options)

    def run(self, program: str, *arguments: Argument) -> str:
        """Run any of MRtrix3's programs.

        Parameters
        ----------
        program : str
        *arguments : str, number or path

        Returns
        -------
        str
            What it prints.
        """
        common = [
            "-nthreads",
            self.threads or available_threads(),
            "-quiet",
            *(["-force"] if self.force else []),
        ]
        command = [locate(program), *map(str, [*arguments, *common])]
        env = None if self.seed is None else os.environ | {"MRTRIX_RNG_SEED": str(self.seed)}
        result = subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        if result.returncode:
            lines = _COLOUR_CODES.sub("", result.stderr).splitlines()
            own = [line.partition("[ERROR]")[2].strip() for line in lines if "[ERROR]" in line] or lines[-1:]
            said = "; ".join(line for line in dict.fromkeys(own) if line) or "it printed no message"
            raise MrtrixError(f"{program} failed with status {result.returncode}: {said}")
        return result.stdout


def locate(program: str) -> str:
    if not (path := shutil.which(program)):
        package = "MRtrix3Tissue" if program == "ss3t_csd_beta1" else "MRtrix3"
        raise MrtrixError(f"{program} is not on the PATH; install {package}, or use the built-in engine.")
    return path


def _paths(*paths: PathLike) -> list[Path]:
    """Absolute, so that a name that starts with a dash is not taken for an option."""
    return [Path(os.fspath(path)).absolute() for path in paths]


def _flat(pairs: Sequence[tuple[PathLike, PathLike]]) -> list[PathLike]:
    return [path for pair in pairs for path in pair]


def _files(**options: PathLike | None) -> list[Argument]:
    return _values(**{name: _paths(path)[0] for name, path in options.items() if path is not None})


def _values(**options: Argument | None) -> list[Argument]:
    return [word for name, value in options.items() if value is not None for word in (f"-{name}", value)]
