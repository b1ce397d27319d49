"""The networks that predict FODs: their inputs, architectures and files."""
