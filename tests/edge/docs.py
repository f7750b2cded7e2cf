"""Reads the manual, so that the tests run and check what it really says."""

import re

from tests.shared import ROOT


def section(page, heading):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^##+ |\Z)", text, re.M | re.S)[1]


def code(page, heading, language):
    """The blocks of one language under a heading."""
    return re.findall(rf"^```{language}\n(.*?)^```", section(page, heading), re.M | re.S)


def table(page, heading):
    """The first table under a heading, as its rows by their first cell."""
    text = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", section(page, heading))  # a link's words alone
    lines = re.search(r"(^\|.*\n)+", text, re.M)[0].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}
