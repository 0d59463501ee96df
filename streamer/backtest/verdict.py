"""A replay's findings in a sentence or two."""

from typing import Any

from streamer.backtest.plan import STALE
from streamer.training.click_guard import contrast_keys
from streamer.units import format_duration, roughly

_NEXT_TO_NONE = 0.05

Json = dict[str, Any]


def join_trouble(findings: Json) -> str | None:
    delays = findings["delays"]
    if not delays["sampled_clicks"] or delays["in_window"] >= _NEXT_TO_NONE:
        return None
    opening = f"Next to no clicks ({delays['in_window']:.1%}) match an impression"
    if delays["no_impression"] > 0.5:
        return f"{opening}{contrast_keys(findings['example_keys'])}. Check join.key."
    middle_ms = delays["percentiles_ms"][50]
    return (
        f"{opening}. Their keys match{contrast_keys(findings['example_keys'])}, but the typical click comes "
        f"{roughly(abs(middle_ms))} {'after' if middle_ms > 0 else 'before'} its impression, and the window is "
        f"{format_duration(delays['window_ms'])}. Check both sides' time zones, and join.window."
    )


def verdict(findings: Json) -> str:
    runs, main = findings["runs"], findings["main"]
    if trouble := join_trouble(findings):
        return trouble
    if runs[main]["auc"] is None:
        return "There is nothing to judge: after the warm-up, the log needs both clicked and unclicked impressions."
    sentences = []
    if stale := [name for name in STALE if name in runs]:
        toughest = min(stale, key=lambda name: runs[name]["logloss"])
        lead = _negated(runs[toughest]["against_main"])
        opening = {1: "is worth it here", 0: "shows no clear gain here", -1: "does worse here"}[_standing(lead)]
        sentences.append(f"Online learning {opening}: {_contrast(main, f'the {toughest} model', runs[main], lead)}.")
    if best := findings["best"]:
        first, second = best["runs"]
        opening = "One run is clearly best" if _standing(best) == 1 else "No run is clearly best"
        sentences.append(f"{opening}: {_contrast(first, f'the next best, {second}', runs[first], best)}.")
    gain = 1 - runs[main]["ne"]
    alone = f"{main} has an AUC of {runs[main]['auc']:.4f} after the warm-up, and a log loss {abs(gain):.1%}"
    return " ".join(sentences) or f"{alone} {'below' if gain > 0 else 'above'} that of a constant click rate."


def _negated(differences: Json) -> Json:
    return {
        name: {"difference": -d["difference"], "interval": d["interval"] and [-end for end in d["interval"][::-1]]}
        for name, d in differences.items()
    }


def _standing(differences: Json) -> int:
    """1 if the first is clearly better in a figure and clearly worse in none, -1 the other way round, else 0."""
    auc, ne = (differences[name]["interval"] or (0, 0) for name in ("auc", "ne"))
    return int(auc[0] > 0 or ne[1] < 0) - int(auc[1] < 0 or ne[0] > 0)


def _contrast(name: str, other: str, run: Json, differences: Json) -> str:
    auc, ne = (with_interval(differences[figure]) for figure in ("auc", "ne"))
    return f"against {other}, {name} moves the AUC by {auc} to {run['auc']:.4f}, and the NE by {ne}"


def with_interval(figure: Json) -> str:
    if figure["difference"] is None:
        return "-"
    interval = " ({:+.4f} to {:+.4f})".format(*figure["interval"]) if figure["interval"] else ""
    return f"{figure['difference']:+.4f}{interval}"
