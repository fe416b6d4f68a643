"""Draw the graph of actions, as Mermaid or as SVG."""

from collections.abc import Sequence
from graphlib import TopologicalSorter
from html import escape

from towpath.dataform.actions import Action

_COLOURS = {"declaration": "#eceff1", "view": "#e1f5fe", "operation": "#fff3e0", "assertion": "#e8f5e9"}
_HEIGHT, _GAP, _LETTER = 40, 60, 8


def mermaid(actions: Sequence[Action]) -> str:
    ids = {action: f"n{at}" for at, action in enumerate(actions)}
    nodes = [f'{ids[each]}["{escape(str(each))}<br/>{each.kind}"]' for each in actions]
    edges = [f"{ids[need]} --> {ids[each]}" for each in actions for need in each.needs]
    return "\n    ".join(["flowchart LR", *nodes, *edges])


def svg(actions: Sequence[Action]) -> str:
    """Each action stands in the column after all that it needs."""
    depths: dict[Action, int] = {}
    for action in TopologicalSorter({each: each.needs for each in actions}).static_order():
        depths[action] = max((depths[need] + 1 for need in action.needs), default=0)
    boxes: dict[Action, tuple[int, int, int]] = {}
    left = 20
    for depth in sorted(set(depths.values())):
        column = [each for each in actions if depths[each] == depth]
        column.sort(key=lambda each: sum(boxes[need][1] for need in each.needs) / max(len(each.needs), 1))
        width = max(len(str(each)) for each in column) * _LETTER + 20
        boxes |= {each: (left, 20 + row * (_HEIGHT + 16), width) for row, each in enumerate(column)}
        left += width + _GAP
    shapes: list[str] = []
    for action, (x, y, width) in boxes.items():
        for start, top in ((boxes[need][0] + boxes[need][2], boxes[need][1] + 20) for need in action.needs):
            curve = f"M{start},{top} C{start + 40},{top} {x - 40},{y + 20} {x},{y + 20}"
            shapes.insert(0, f'<path d="{curve}" fill="none" stroke="#78909c"/>')
        shapes.append(
            f'<rect x="{x}" y="{y}" width="{width}" height="{_HEIGHT}" rx="6" stroke="#546e7a" '
            f'fill="{_COLOURS.get(action.kind, "#bbdefb")}"/>'
            f'<text x="{x + 10}" y="{y + 17}">{escape(str(action))}</text>'
            f'<text x="{x + 10}" y="{y + 32}" font-size="11" fill="#546e7a">{action.kind}</text>'
        )
    height = max((y for _, y, _ in boxes.values()), default=0) + _HEIGHT + 20
    size = f'width="{left}" height="{height}" font-family="monospace" font-size="13" style="background: white"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *shapes, "</svg>\n"])
