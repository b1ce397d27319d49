"""Fills the manual's page of commands with what each prints for --help."""

from typing import Any

from typer.main import get_command
from typer.testing import CliRunner

from neurosphere.cli import bench, cortex, fod

_PROGRAMS = {"neurosphere-fod": fod.app, "neurosphere-cortex": cortex.app, "neurosphere-bench": bench.app}


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if page.file.src_uri != "commands.md":
        return markdown
    for program, app in _PROGRAMS.items():
        for name in getattr(get_command(app), "commands", [""]):
            printed = CliRunner().invoke(
                app, [*name.split(), "--help"], prog_name=program, catch_exceptions=False
            )
            markdown += f"\n## {program} {name}\n\n```\n{printed.output}```\n"
    return markdown
