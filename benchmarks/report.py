"""Results as Markdown tables and as an SVG chart."""

from collections.abc import Sequence
from html import escape

from tabulate import tabulate

Panels = dict[str, dict[str, float]]  # title -> system -> value
_COLOURS = ("#1a7f64", "#8c959f", "#b6bec7")
_PANEL_WIDTH, _LABEL_WIDTH, _BAR_WIDTH, _LINE = 440, 80, 290, 20


def figure(value: float) -> str:
    """About three significant digits."""
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def table(title: str, headers: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [[figure(cell) if isinstance(cell, float) else str(cell) for cell in row] for row in rows]
    return f"### {title}\n\n{tabulate(cells, headers, 'github', disable_numparse=True)}\n"


def chart(panels: Panels) -> str:
    """Two panels to a row, each with a linear scale of its own."""
    panel_height = _LINE * (2 + max(map(len, panels.values())))
    width, height = 2 * _PANEL_WIDTH, panel_height * ((len(panels) + 1) // 2) + _LINE
    shapes = [f'<rect width="{width}" height="{height}" fill="white"/>']
    for index, (title, values) in enumerate(panels.items()):
        x, y = 12 + index % 2 * _PANEL_WIDTH, _LINE + 6 + index // 2 * panel_height
        shapes.append(f'<text x="{x}" y="{y}" font-weight="bold">{escape(title)}</text>')
        for (system, value), colour in zip(values.items(), _COLOURS, strict=False):
            y += _LINE
            left, length = x + _LABEL_WIDTH, round(_BAR_WIDTH * value / max(values.values()), 1)
            shapes += [
                f'<text x="{x}" y="{y}">{escape(system)}</text>',
                f'<rect x="{left}" y="{y - 12}" width="{length}" height="15" fill="{colour}"/>',
                f'<text x="{left + length + 6:.1f}" y="{y}">{figure(value)}</text>',
            ]
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif"'
    return "\n".join([f'{opening} font-size="12">', *shapes, "</svg>\n"])
