"""Figures, saved as they come and reported as medians."""

import json
import statistics
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

TURNSTREAM, AI_SDK, NGINX, NCHAN = "turnstream", "AI SDK", "nginx", "Nchan"
OTHER_CHECKOUT = "other checkout"


class Figure(NamedTuple):
    row: str
    column: str
    value: float | None


class Results:
    """One JSON file. Running a measure again replaces what it had."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._measures = json.loads(path.read_text()) if path.exists() else {}
        self._current = ""

    @property
    def names(self) -> list[str]:
        return [name for name, measure in self._measures.items() if measure["figures"]]

    def begin(self, measure: str) -> None:
        self._current = measure
        self._measures[measure] = {"figures": {}, "points": []}

    def add(self, figure: Figure) -> None:
        row = self._measures[self._current]["figures"].setdefault(figure.row, {})
        row.setdefault(figure.column, []).append(figure.value)
        self._save()

    def add_point(self, system: str, streams: int, delay_ms: float | None) -> None:
        self._measures[self._current]["points"].append([system, streams, delay_ms])
        self._save()

    def median(self, measure: str, row: str, column: str) -> float | None:
        values = self._measures.get(measure, {}).get("figures", {}).get(row, {}).get(column, [])
        return statistics.median(values) if values and None not in values else None

    def curves(self) -> dict[str, list[tuple[int, float]]]:
        """Each system's p99 token delay at each standard load that any measure has run."""
        delays: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for measure in self._measures.values():
            for system, streams, delay_ms in measure["points"]:
                if delay_ms:
                    delays[system][streams].append(delay_ms)
        return {
            system: [(streams, statistics.median(seen)) for streams, seen in sorted(loads.items())]
            for system, loads in delays.items()
        }

    def table(self, measure: str) -> str:
        """Markdown. A peer's cell also has turnstream's figure as a multiple of its own."""
        rows = self._measures[measure]["figures"]
        columns = list(dict.fromkeys(column for row in rows.values() for column in row))
        runs = min(len(values) for row in rows.values() for values in row.values())
        title = f"{measure}, {'one run' if runs == 1 else f'median of {runs}'}"
        lines = [[title, *columns], ["---", *["---:"] * len(columns)]]
        lines += [[row, *(self._cell(measure, row, column) for column in columns)] for row in rows]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    def _cell(self, measure: str, row: str, column: str) -> str:
        value, ours = self.median(measure, row, column), self.median(measure, row, TURNSTREAM)
        if value is None:
            return ""
        text = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        if column in (AI_SDK, NGINX, NCHAN, OTHER_CHECKOUT) and value and ours:
            text += f" (turnstream: {ours / value:.2f}×)"
        return text

    def _save(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(json.dumps(self._measures, indent=1))
