"""The commands. They parse, call and write, and import what they compute with only when they run."""
