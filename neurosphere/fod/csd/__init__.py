"""Response estimation, constrained spherical deconvolution (CSD) and intensity normalisation."""
