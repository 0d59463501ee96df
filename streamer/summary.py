"""summary.json, which the daemon and the replay both write."""

import json
from pathlib import Path
from typing import Any

from streamer.errors import UserError

_HEADLINE = ("impressions", "trained", "clicks", "positives")
_LABELS = {"auc": "AUC", "logloss": "log loss", "ne": "NE", "calibration": "calibration"}


def make_folder(folder: Path) -> None:
    """Done before a run, so that a bad --out does not waste it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"cannot make the folder {folder}: {error.strerror}") from error


def write_summary(summary: dict[str, Any], folder: Path) -> None:
    (folder / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")


def describe(summary: dict[str, Any]) -> str:
    counts, versions = summary["counts"], summary["versions"]
    figures = [f"{_LABELS[name]} {value:.4f}" for name, value in summary["served"].items() if value is not None]
    parts = [
        "trained on {trained:,} of {impressions:,} impressions, {positives:,} clicked".format(**counts),
        ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in counts.items() if n and name not in _HEADLINE),
        "as served: " + ", ".join(figures) if figures else "",
        "versions: {promoted:,} promoted, {held:,} held".format(**versions),
    ]
    return "; ".join(part for part in parts if part)
