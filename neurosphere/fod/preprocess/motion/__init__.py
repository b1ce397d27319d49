"""Head motion and eddy-current distortion: estimating them, and undoing them."""
