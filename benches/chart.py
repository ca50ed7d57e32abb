"""Draws speed ratios as an SVG bar chart, with bars that rise or fall from 1."""

import math

# Lengths in pixels.
LEFT_MARGIN = 48
TOP_MARGIN = 56
BAR_SPACING = 38
BAR_WIDTH = 28
DOUBLING_HEIGHT = 48  # The distance between a ratio and twice that ratio

FASTER_COLOUR = "#2a7f62"
SLOWER_COLOUR = "#c2571a"
TEXT_COLOUR = "#24292f"
GRID_COLOUR = "#d8dee4"


def text_element(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y:.1f}"{attributes}>{content}</text>'


def bar_chart(title: str, ratios: dict[str, float]) -> str:
    """An SVG document with one labelled bar for each ratio, highest first, on a logarithmic scale."""
    exponents = [0.0, *map(math.log2, ratios.values())]
    max_exponent = math.ceil(max(exponents))
    min_exponent = math.floor(min(exponents))
    right = LEFT_MARGIN + BAR_SPACING * len(ratios)
    bottom = TOP_MARGIN + DOUBLING_HEIGHT * (max_exponent - min_exponent)

    def y_position(ratio: float) -> float:
        return round(TOP_MARGIN + DOUBLING_HEIGHT * (max_exponent - math.log2(ratio)), 1)

    size = f'width="{right + 16}" height="{bottom + 44}"'
    style = f'font-family="sans-serif" font-size="11" text-anchor="middle" fill="{TEXT_COLOUR}"'
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>',
        f'<rect {size} fill="white"/>',
        text_element(LEFT_MARGIN, 26, title, ' text-anchor="start" font-size="15" font-weight="bold"'),
    ]

    # A grid line at each power of two.
    for exponent in range(min_exponent, max_exponent + 1):
        ratio = 2.0**exponent
        y = y_position(ratio)
        colour = TEXT_COLOUR if ratio == 1 else GRID_COLOUR
        elements.append(f'<path d="M{LEFT_MARGIN} {y}H{right}" stroke="{colour}"/>')
        elements.append(text_element(LEFT_MARGIN - 22, y + 4, f"{ratio:g}×"))

    for index, name in enumerate(sorted(ratios, key=lambda name: -ratios[name])):
        ratio = ratios[name]
        x = LEFT_MARGIN + BAR_SPACING * (index + 0.5)
        y = y_position(ratio)
        colour = FASTER_COLOUR if ratio >= 1 else SLOWER_COLOUR
        label = f"{ratio:.2f}" if ratio < 10 else f"{ratio:.1f}"
        label_y = y - 5 if ratio >= 1 else y + 14
        elements.append(f'<path d="M{x} {y_position(1)}V{y}" stroke="{colour}" stroke-width="{BAR_WIDTH}"/>')
        elements.append(text_element(x, label_y, label))
        elements.append(text_element(x, bottom + 30, name))

    elements.append("</svg>\n")
    return "\n".join(elements)
