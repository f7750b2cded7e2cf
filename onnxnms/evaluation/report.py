"""The report: one HTML page that needs no other file."""

import base64
import io
import warnings
from collections.abc import Sequence
from html import escape

from onnxnms.evaluation import plots
from onnxnms.evaluation.objectives import OBJECTIVES
from onnxnms.evaluation.outcomes import Evaluation, TextTable, Tuning, details
from onnxnms.files import PathLike, replacing

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 80em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; margin: 1em 0; font-variant-numeric: tabular-nums }
th, td { padding: .15em .8em; text-align: right; border-bottom: 1px solid #ddd }
th:first-child, td:first-child { text-align: left }
img { max-width: 100% }
pre { white-space: pre-wrap }
"""


def write_report(path: PathLike, model_name: str, outcome: Evaluation | Tuning) -> None:
    if isinstance(outcome, Tuning):
        rival = outcome.soft or next((f for f in outcome.finalists if f.gains), outcome.hard)
        first, second = rival.result, outcome.hard.result
        objective, verdict = OBJECTIVES[outcome.objective], outcome.verdict()
        caption = "The two sweeps are on the pictures chosen on, the rest on those held out."
    else:
        first, second = outcome.results[:2]
        objective, verdict = OBJECTIVES["ap"], []
        caption = "All are on the same pictures, so the best of a sweep flatters: tune does not."
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the tables spell every name
        plots.analyses(first, second, outcome.trials, objective).savefig(picture, format="png")
    source = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
    title = escape(f"NMS settings for {model_name}")
    parts = [
        f'<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n<title>{title}</title>',
        f"<style>{_STYLE}</style>\n<h1>{title}</h1>",
        f"<p>{escape(outcome.introduction())}.</p>",
        _table(outcome.table()),
        "<pre>{}</pre>".format(escape("\n".join(verdict))),
        f'<h2>Plots</h2>\n<img alt="The plots of AP and precision" src="{source}">',
        f"<p>{caption}</p>" if outcome.trials else "",
        *(f"<h2>AP by {table.header[0]}</h2>\n{_table(table)}" for table in details(first, second)),
    ]
    with replacing(path) as temporary:
        temporary.write_text("\n".join(parts) + "\n", encoding="utf-8", errors="replace")


def _table(table: TextTable) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    rows = [row(table.header, "th"), *(row(cells, "td") for cells in table.rows)]
    return "<table>\n" + "\n".join(rows) + "\n</table>"
