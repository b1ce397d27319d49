"""Images on a voxel grid: NIfTI and MRtrix3's formats."""
