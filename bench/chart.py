"""The README's chart, drawn from rows that this run has measured."""

import os
from pathlib import Path

from bench.harness import Bench, format_seconds

# The case, the row that it prints, and the title of that row's bars.
GROUPS = (
    ("sharing.attach", "attach, beside each peer", "a safetensors file"),
    ("layout.cast", "cast to fp32, second worker", "the same, cast to fp32"),
    ("formats.torch", "attach a torch checkpoint", "a torch checkpoint"),
    ("attach.dduf", "attach a DDUF file", "a DDUF file"),
    ("layout.from_pretrained", "`from_pretrained`, resident", "a transformers model"),
)
CASES = tuple(case for case, _, _ in GROUPS)

# Mid-tones, which can be read on white and on black.
OURS, PEER, INK = "#2f81f7", "#9aa4af", "#737d89"
STYLE = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 9,
    "text.color": INK,
    "figure.constrained_layout.w_pad": 0.2,  # Room for a viewer's wider font.
    "svg.fonttype": "none",  # Text stays text.
    "svg.hashsalt": "weightd",  # The same figures give the same file.
}


def draw(bench: Bench, model_bytes: int, target: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    groups = {title: bench.compared[row] for _, row, title in GROUPS}
    heights = [len(pairs) + 1 for pairs in groups.values()]
    with rc_context(STYLE):
        figure = Figure((8, 0.9 + 0.22 * sum(heights) + 0.3 * len(groups)), layout="constrained")
        figure.suptitle(
            f"Time for a new worker to read every page of a {model_bytes / 1e9:.1f} GB model "
            f"that is in memory, on {len(os.sched_getaffinity(0))} cores"
        )
        figure.supxlabel("Shorter is better. Each group has its own linear scale.", fontsize=8)
        panels = figure.subplots(len(groups), height_ratios=heights)
        for panel, (title, pairs) in zip(panels, groups.items(), strict=True):
            ours = pairs[0][0]
            peers = sorted((peer for _, peer in pairs), key=lambda peer: peer.seconds)
            seconds = [result.seconds for result in (ours, *peers)]
            bars = panel.barh(
                ["weightd", *(peer.name.replace("`", "") for peer in peers)],
                seconds,
                height=0.7,
                color=[OURS] + [PEER] * len(peers),
            )
            ratios = ["", *(f"  ({peer.seconds / ours.seconds:.3g}x)" for peer in peers)]
            labels = [format_seconds(s) + ratio for s, ratio in zip(seconds, ratios, strict=True)]
            panel.bar_label(bars, labels, padding=4)[0].set(color=OURS, weight="bold")
            panel.set_title(title, loc="left", fontsize=10, weight="bold", pad=3)
            panel.set(xlim=(0, 1.3 * max(seconds)), ylim=(len(peers) + 0.5, -0.5), xticks=[])
            panel.tick_params(length=0, labelcolor=INK)
            panel.get_yticklabels()[0].set(color=OURS, weight="bold")
            panel.set_frame_on(False)
        figure.savefig(target, transparent=True, metadata={"Date": None, "Creator": None})
