"""What a reader would notice at once: text that is clipped, or that overlaps other text."""

import itertools

from matplotlib.backends.backend_agg import FigureCanvasAgg


class _Noting:
    """Stands in for a renderer's draw_text, and keeps the box of each text that is drawn."""

    def __init__(self, renderer):
        self.renderer, self.boxes = renderer, {}

    def __call__(self, gc, x, y, text, prop, angle, ismath=False, mtext=None):
        if mtext is not None and text.strip():
            self.boxes[mtext] = mtext.get_window_extent(self.renderer)


def faults(figure):
    renderer = FigureCanvasAgg(figure).get_renderer()
    renderer.draw_text = noted = _Noting(renderer)
    figure.draw(renderer)
    del renderer.draw_text
    page, ink = (
        figure.bbox.padded(1),
        figure.get_tightbbox(renderer).transformed(figure.dpi_scale_trans),
    )
    found = (
        []
        if all(page.contains(*corner) for corner in ink.corners())
        else [f"clipped: {ink.extents}"]
    )
    for (one, box), (other, other_box) in itertools.combinations(noted.boxes.items(), 2):
        if one.get_rotation() % 90 == other.get_rotation() % 90 == 0 and box.padded(-1).overlaps(
            other_box
        ):
            found.append(f"{one.get_text()!r} overlaps {other.get_text()!r}")
    return found
