"""Training version 1 models: a GSNO and a template for each hemisphere."""
