"""A row's first metric as an SVG chart: a bar for each median, and a line from the least to the most."""

from html import escape

from metaroce.bench.results import RowResult
from metaroce.bench.row import BASELINE, OURS
from metaroce.bench.tables import digits

WIDTH, BARS_LEFT, BARS_WIDTH = 760, 380, 320
TOP, STEP, BAR, BETWEEN_CASES = 60, 22, 16, 12
COLOURS = {OURS: "#0b62d6", BASELINE: "#8fb8f0"}
PEER_COLOUR = "#b4b9c0"


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def chart(row: RowResult) -> str:
    metric = row["figures"][0]["metric"]
    figures = [figure for figure in row["figures"] if figure["metric"] == metric]
    scale = BARS_WIDTH / (max(figure["most"] for figure in figures) or 1)
    shapes = [text(16, 26, row["title"], 'font-size="16" font-weight="bold"'), text(16, 46, metric)]
    y, case = TOP - BETWEEN_CASES, None
    for figure in figures:
        if figure["case"] != case:
            y, case = y + BETWEEN_CASES, figure["case"]
            shapes.append(text(16, y + 13, case, 'font-weight="bold"'))
        least, most = (BARS_LEFT + value * scale for value in (figure["least"], figure["most"]))
        length = figure["median"] * scale
        colour = COLOURS.get(figure["who"], PEER_COLOUR)
        shapes += [
            text(BARS_LEFT - 8, y + 13, figure["who"], 'text-anchor="end"'),
            f'<rect x="{BARS_LEFT}" y="{y}" width="{length:.1f}" height="{BAR}" fill="{colour}"/>',
            f'<path d="M{least:.1f} {y + BAR // 2}H{most:.1f}" stroke="#222"/>',
            text(most + 6, y + 13, digits(figure["median"])),
        ]
        y += STEP
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 12}"',
        f' viewBox="0 0 {WIDTH} {y + 12}" font-family="sans-serif" font-size="13" role="img">',
        f"<title>{escape(row['title'])}</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        *shapes,
        "</svg>\n",
    ])
