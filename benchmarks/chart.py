"""The drains of one run as a bar chart in SVG."""

from html import escape

from benchmarks.results import Results
from benchmarks.systems import STOKER

_STORES = {"sqlite": "SQLite", "redis": "Redis", "postgres": "PostgreSQL"}
_DRAINS = ("drain-async", "drain-def", "drain-nothing")  # the first that a system has
_WIDTH, _LABELS, _LONGEST, _ROW = 720, 170, 470, 22


def as_svg(results: Results) -> str:
    groups = {title: _drains(results, store) for store, title in _STORES.items() if store in results.rounds}
    most = max((rate for drains in groups.values() for rate, _ in drains), default=1)
    parts, y = ['<text x="16" y="26" font-weight="bold">Jobs drained a second, by one worker</text>'], 34
    for title, drains in groups.items():
        y += _ROW + 6
        parts.append(f'<text x="16" y="{y}" font-weight="bold">{title}</text>')
        for rate, name in drains:
            y, length = y + _ROW, round(_LONGEST * rate / most)
            colour = "#d9480f" if name == STOKER.name else "#adb5bd"
            parts += [
                f'<text x="{_LABELS - 10}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{_LABELS}" y="{y - 13}" width="{length}" height="16" rx="2" fill="{colour}"/>',
                f'<text x="{_LABELS + length + 8}" y="{y}">{rate:,.0f}</text>',
            ]
    frame = f'width="{_WIDTH}" height="{y + 20}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {frame} font-family="sans-serif" font-size="14" fill="#212529">'
    return "\n".join([head, f'<rect {frame} fill="#fff"/>', *parts, "</svg>", ""])


def _drains(results: Results, store: str) -> list[tuple[float, str]]:
    rates = {name: [results.median(store, name, drain) for drain in _DRAINS] for name in results.rounds[store]}
    return sorted(((next(filter(None, found)), name) for name, found in rates.items() if any(found)), reverse=True)
