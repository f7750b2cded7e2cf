"""The report: one HTML page that needs no other file."""

import base64
import html
import io
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from onnxnms.errors import plain
from onnxnms.evaluation import examples, plots
from onnxnms.evaluation.labels import Sample
from onnxnms.evaluation.objectives import OBJECTIVES
from onnxnms.evaluation.outcomes import Evaluation, TextTable, Tuning, details
from onnxnms.evaluation.scoring import Result
from onnxnms.files import PathLike, replacing

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 80em; margin: 1em auto; padding: 0 .8em }
h1, h3, p, li, pre, figcaption { overflow-wrap: anywhere }
h1 { font-size: 1.5em; line-height: 1.2 }
h3 { font-size: 1em; margin-bottom: .3em }
pre { white-space: pre-wrap; background: #f3f3f3; padding: .6em }
.warnings { background: #fff4d6; border-left: 4px solid #c77700; padding: .6em .6em .6em 1.6em }
.table { overflow-x: auto; margin: 1em 0 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .15em .8em; text-align: right; border-bottom: 1px solid #ddd }
th:first-child, td:first-child { text-align: left; overflow-wrap: anywhere; min-width: 6em }
.figures { display: flex; flex-wrap: wrap; gap: .8em }
figure { margin: 0; flex: 1 1 20em; max-width: 26em }
.photos figure { max-width: 39em }
img { width: 100% }
@media (max-width: 40em) { table { font-size: 13px } th, td { padding: .15em .3em } }
</style>"""


def write_report(
    path: PathLike,
    model_path: str,
    outcome: Evaluation | Tuning,
    samples: Sequence[Sample],
    names: tuple[str, ...],
    remarks: Sequence[str],
) -> None:
    """`samples` are the photos that the results are from, and `remarks` the run's warnings."""
    if isinstance(outcome, Tuning):
        pair, verdict = (outcome.rival.result, outcome.hard.result), outcome.verdict()
        objective = OBJECTIVES[outcome.objective]
        caption = "The two sweeps are on the pictures chosen on, the rest on unseen ones."
    else:
        pair, verdict, objective = (outcome.results[0], outcome.results[1]), [], OBJECTIVES["ap"]
        caption = "All are on the same pictures, so the best of a sweep flatters: tune does not."
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the tables spell every name
        drawn = [_plot(figure) for figure in plots.analyses(*pair, outcome.trials, objective)]
    title = f"NMS settings for {Path(model_path).name}"
    items = "".join(_tag("li", remark) for remark in remarks)
    parts = [
        _HEAD,
        _tag("title", title),
        _tag("h1", title),
        _tag("p", f"{outcome.origin}. {outcome.introduction()}."),
        f'<h2>Warnings</h2>\n<ul class="warnings">{items}</ul>' if remarks else "",
        *map(_table, outcome.tables()),
        *(_tag("pre" if line.startswith(" ") else "p", line.strip()) for line in verdict),
        *_examples(pair, samples, names),
        "<h2>Plots</h2>",
        _tag("p", f"A gain is that of {pair[0].label} over {pair[1].label}."),
        f'<div class="figures">{"".join(drawn)}</div>',
        _tag("p", caption) if outcome.trials else "",
        *(f"<h2>AP by {table.header[0]}</h2>\n{_table(table)}" for table in details(*pair)),
    ]
    with replacing(path) as temporary:
        temporary.write_text("\n".join(filter(None, parts)) + "\n", encoding="utf-8")


def _examples(
    pair: tuple[Result, Result], samples: Sequence[Sample], names: tuple[str, ...]
) -> Iterator[str]:
    yield "<h2>Where they differ most</h2>"
    found = list(examples.examples(pair, samples, names))
    cut = f" above the score {examples.SHOWN_SCORE}" * examples.is_cut_for_showing(pair[0])
    legend = ", judged at IoU 0.5. The other setting lacks the yellow ones."
    yield _tag("p", f"Detections{cut}{legend if found else ' do not differ.'}")
    for example in found:
        figures = []
        for caption, image in example.panels:
            image.save(encoded := io.BytesIO(), "JPEG", quality=80)
            figures.append(_figure(encoded, "jpeg", caption, _tag("figcaption", caption)))
        yield f'{_tag("h3", example.path.name)}<div class="figures photos">{"".join(figures)}</div>'


def _plot(figure: Any) -> str:
    figure.savefig(encoded := io.BytesIO(), format="png", dpi=160)
    return _figure(encoded, "png", f"A plot: {figure.axes[0].get_title()}")


def _figure(encoded: io.BytesIO, kind: str, description: str, caption: str = "") -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"
    return f'<figure><img alt="{_text(description)}" src="{source}">{caption}</figure>'


def _table(table: TextTable) -> str:
    def row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(_tag(tag, cell) for cell in cells) + "</tr>"

    rows = [row(table.header, "th"), *(row(cells, "td") for cells in table.rows)]
    return '<div class="table"><table>\n' + "\n".join(rows) + "\n</table></div>"


def _tag(name: str, text: str) -> str:
    return f"<{name}>{_text(text)}</{name}>"


def _text(text: str) -> str:
    return html.escape(plain(text))
