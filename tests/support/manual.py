"""The manual's commands, for the tests that run them."""

import re
from pathlib import Path


def admin_guide(heading: str) -> list[str]:
    """The code blocks of one section."""
    page = (Path(__file__).parents[2] / "docs/guides/admin.md").read_text()
    section = page.split(f"# {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)
