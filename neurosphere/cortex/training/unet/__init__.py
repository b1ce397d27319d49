"""Training version 2 models: one U-Net for both hemispheres, on fsaverage."""
