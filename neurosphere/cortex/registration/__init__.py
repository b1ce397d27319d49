"""Registration of a hemisphere's folding to a template."""
