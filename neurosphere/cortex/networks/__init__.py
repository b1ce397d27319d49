"""The networks that label the cortex: their architecture and files."""
