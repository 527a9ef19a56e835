"""Detection error trade-off plots, on normal-deviate axes."""

import io
from collections.abc import Mapping
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from scipy.special import ndtri

from speakerd.engine.units import Array
from speakerd_models.evaluation.metrics import error_rates

TICKS = np.array([0.1, 0.5, 2, 5, 10, 20, 40, 60])  # in %
MOST_POINTS = 200
Panel = Mapping[str, tuple[Array, Array]]  # each curve's scores and targets, by its label
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "det", "text.parse_math": False, "font.size": 9}


def det_svg(panels: Mapping[str, Panel]) -> str:
    """The panels side by side, each under its title."""
    with mpl.rc_context(_STYLE):
        figure = Figure((3.6 * len(panels), 3.7), layout="constrained")
        for number, (title, curves) in enumerate(panels.items(), 1):
            axes, limits = figure.add_subplot(1, len(panels), number), ndtri([0.0008, 0.75])
            for n, (scores, targets) in enumerate(curves.values()):
                missed, accepted, _ = error_rates(scores, targets)
                shown = np.unique(np.geomspace(1, len(missed), 2 * MOST_POINTS).astype(int) - 1)
                x, y = (ndtri(rates[shown].clip(1e-5, 1 - 1e-5)) for rates in (accepted, missed))
                axes.plot(x, y, linewidth=1.3, linestyle="-" if n < 10 else "--")
            axes.legend(axes.get_lines(), list(curves), loc="lower left", frameon=False, fontsize=8)
            axes.plot(limits, limits, color="0.7", linewidth=0.6)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_ticks(ndtri(TICKS / 100), [f"{tick:g}" for tick in TICKS])
            axes.grid(color="0.92")
            axes.set(title=title, xlabel="False accepts (%)", ylabel="Misses (%)", xlim=limits, ylim=limits, aspect=1)
        figure.savefig(
            file := io.StringIO(), format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
    return file.getvalue()[file.getvalue().index("<svg") :]
