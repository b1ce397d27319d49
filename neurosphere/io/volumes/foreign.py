"""Image formats that are not read, and how to convert each."""

import re
from pathlib import Path

#: A format's name, how its files' names end, how their content starts, and the remedy.
_FORMATS = (
    ("DICOM", r"dcm|dicom|ima", rb".{128}DICM", "convert the series with dcm2niix"),
    ("Philips's PAR/REC", r"par|rec", None, "convert it with dcm2niix"),
    ("NRRD", r"nrrd|nhdr", rb"NRRD000", "convert it with 3D Slicer, a scan with its DWIConvert"),
    ("an Analyze or NIfTI pair", r"(hdr|img)(\.gz)?", rb".{344}ni1\0", "convert the .img with mrconvert"),
    ("FreeSurfer's MGH", r"mgh|mgz", None, "convert it with mrconvert or mri_convert"),
    ("MINC", r"mnc(\.gz)?", None, "convert it with mnc2nii"),
    ("AFNI's format", r"head|brik(\.gz)?", None, "convert it with 3dAFNItoNIFTI"),
    ("MetaImage", r"mha|mhd", None, "convert it with 3D Slicer"),
)


def foreign_format(path: Path) -> str | None:
    """The end of a sentence about ``path`` that names its format and the remedy, if it is a known one."""
    try:
        with path.open("rb") as file:
            start = file.read(348)
    except OSError:
        start = b""
    for name, endings, signature, remedy in _FORMATS:
        named = re.search(rf"\.({endings})$", path.name, re.IGNORECASE)
        if named or (signature and re.match(signature, start, re.DOTALL)):
            return f"is {name}, which is not read; {remedy} to .nii.gz."
    return None
