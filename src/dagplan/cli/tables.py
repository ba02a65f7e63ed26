"""Tables for the terminal."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dagplan.evaluation.report import Report


def format_report(report: Report, split: str) -> str:
    """The model, the baselines and the optimum, in the user's sense."""
    sign = -1 if report.sense == "cost" else 1
    count = len(report.rewards["model"])
    extras = list(report.statistics.get("model", {}))
    rows = [[f"{split}: {count:,} graph{'s' * (count != 1)}", report.sense, "regret", "relative regret", "optimal"]]
    rows[0] += extras
    for name in report.rewards:
        scores = report.scores(name)
        cells = [(sign * scores["reward"] + 0.0, ".6g"), (scores["regret"], ".4g")]
        cells += [(scores["relative_regret"], ".2%"), (scores["optimal_share"], ".1%")]
        cells += [(report.statistics.get(name, {}).get(extra, math.nan), ".4g") for extra in extras]
        rows.append([name, *(format(value, style) if math.isfinite(value) else "-" for value, style in cells)])
    notes = list(report.remarks)
    if not report.measured:  # Only the estimates' error is left to show.
        rows = [[row[0], row[-1]] for row in rows if row[-1] != "-"]
    if report.bound:
        rows[-1][0] = "bound"
        notes.append(
            "States were merged, so bound is the best schedule found in hindsight. The optimum is at least as good."
        )
    return "\n".join([aligned(rows), *notes])


def aligned(rows: Sequence[Sequence[str]], left: int = 1) -> str:
    """The first `left` columns flush left, and the rest flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "   ".join(cell.ljust(widths[i]) if i < left else cell.rjust(widths[i]) for i, cell in enumerate(row))
        for row in rows
    )
