"""What precedes the fit: the mask, the gradient table, motion and outliers."""
