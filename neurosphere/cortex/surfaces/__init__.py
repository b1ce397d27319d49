"""A subject's hemispheres: finding, checking and resampling them."""
