"""The whole reshard's rate beside the peers', for each shape."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from benchmarks.results import Results

_COLOURS = ("#2e7d32", "#78909c", "#c3ccd1")
_LABELS = {
    "strings-100": "100 B strings",
    "strings-512": "512 B strings",
    "strings-16k": "16 KiB strings",
    "hashes": "Small hashes",
    "zsets": "Large sorted sets",
    "lists": "Large lists",
    "vectors": "Vector sets",
    "mix": "Aged mix",
    "aside": "Sets, long keys",
}
_STYLE = {"font.size": 9, "font.family": "sans-serif", "svg.fonttype": "none", "svg.hashsalt": "."}


def draw(results: Results, path: Path) -> None:
    """Draws nothing until there is a large reshard to show."""
    lines = {
        label: row.lines[0]
        for shape, label in _LABELS.items()
        if (row := results.rows.get(f"reshard/{shape}/large")) and row.lines
    }
    if not lines:
        return
    names, places = list(next(iter(lines.values())).figures), np.arange(len(lines))
    with matplotlib.rc_context(_STYLE):
        figure = Figure((7, 0.9 + 0.44 * len(lines)), layout="constrained")
        axes = figure.subplots()
        for index, (name, colour) in enumerate(zip(names, _COLOURS, strict=True)):
            rates = [line.figures[name].rate / 1e6 for line in lines.values()]
            bars = axes.barh(places + 0.27 * (index - 1), rates, 0.25, label=name, color=colour)
            labels = [
                f"{rate:,.0f}" + ("" if index else f"  ({line.value:.1f}x)")
                for rate, line in zip(rates, lines.values(), strict=True)
            ]
            axes.bar_label(bars, labels, padding=3, fontsize=7.5)
        axes.set_yticks(places, list(lines))
        axes.set_xticks([])
        axes.tick_params(length=0)
        axes.margins(x=0.14, y=0.01)
        axes.invert_yaxis()
        axes.spines[:].set_visible(False)
        figure.suptitle(
            "From 3 shards to 4: MB of keys and values written to a new place, per second"
        )
        figure.legend(loc="outside lower center", ncols=len(names), frameon=False)
        figure.savefig(path, metadata={"Date": None})
