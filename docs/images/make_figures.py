"""Draws the manual's SVG figures. singular-values.svg plots the output of a simulated pipeline.

Usage: ./run python3 docs/images/make_figures.py
"""

import html
import math
import re
import subprocess
from pathlib import Path

IMAGE_DIRECTORY = Path(__file__).resolve().parent
SVD_PIPELINE = "sonotestsrc num-buffers=1 ! sonodas ! sonosvd ! fakesink"
FIGURE_WIDTH = 800
LINE_HEIGHT = 17

BLACK, GRAY, BLUE, RED = "#1f2328", "#6e7781", "#0b5cad", "#c2410c"
WHITE, LIGHT_GRAY, LIGHT_BLUE, LIGHT_RED = "#ffffff", "#f0f2f4", "#d6e8fa", "#fde3d3"

Point = tuple[float, float]


class Figure:
    """An SVG document. Coordinates are in pixels from the top left corner."""

    def __init__(self, title: str, height: int) -> None:
        self.elements = [
            (
                f'<svg xmlns="http://www.w3.org/2000/svg" width="{FIGURE_WIDTH}" height="{height}" '
                f'viewBox="0 0 {FIGURE_WIDTH} {height}" font-family="DejaVu Sans,Verdana,sans-serif" font-size="13">'
            ),
            f"<title>{html.escape(title)}</title>",
            f'<rect width="100%" height="100%" fill="{WHITE}"/>',
        ]

    def add_text(
        self, x: float, y: float, text: str, *, anchor: str = "middle", color: str = BLACK, bold: bool = False
    ) -> None:
        """`y` is the vertical centre of the first line."""
        style = f'text-anchor="{anchor}" fill="{color}"' + (' font-weight="bold"' if bold else "")
        for index, line in enumerate(text.splitlines()):
            baseline = y + 4.5 + index * LINE_HEIGHT
            self.elements.append(f'<text x="{x:g}" y="{baseline:g}" {style}>{html.escape(line)}</text>')

    def add_shape(self, tag: str, geometry: str, fill: str, stroke: str, *, dashed: bool = False) -> None:
        dash_style = ' stroke-dasharray="4 3"' if dashed else ""
        self.elements.append(f'<{tag} {geometry} fill="{fill}" stroke="{stroke}"{dash_style}/>')

    def add_line(self, *points: Point, color: str = BLACK, dashed: bool = False) -> None:
        self.add_shape("polyline", format_points(points), "none", color, dashed=dashed)

    def add_polygon(self, *points: Point, fill: str, stroke: str) -> None:
        self.add_shape("polygon", format_points(points), fill, stroke)

    def add_marker(self, x: float, y: float, color: str) -> None:
        self.add_shape("circle", f'cx="{x:.1f}" cy="{y:.1f}" r="3.5"', color, "none")

    def add_box(
        self,
        x: float,
        y: float,
        width: float,
        height: float,
        text: str = "",
        *,
        color: str = BLUE,
        dashed: bool = False,
    ) -> None:
        fill = {BLUE: LIGHT_BLUE, RED: LIGHT_RED, GRAY: LIGHT_GRAY, BLACK: WHITE}[color]
        geometry = f'x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" rx="2"'
        self.add_shape("rect", geometry, WHITE if dashed else fill, color, dashed=dashed)
        self.add_text(x + width / 2, y + (height - text.count("\n") * LINE_HEIGHT) / 2, text)

    def add_arrow(self, *points: Point, color: str = BLACK) -> None:
        self.add_line(*points, color=color)
        (tail_x, tail_y), (tip_x, tip_y) = points[-2:]
        angle = math.atan2(tip_y - tail_y, tip_x - tail_x)
        corners = [(tip_x - 8 * math.cos(angle + side), tip_y - 8 * math.sin(angle + side)) for side in (-0.4, 0.4)]
        self.add_polygon(points[-1], *corners, fill=color, stroke=color)

    def add_range(self, left: float, right: float, y: float, color: str = BLACK) -> None:
        """Draws a horizontal arrow with a head at each end."""
        for end in (left, right):
            self.add_arrow(((left + right) / 2, y), (end, y), color=color)

    def save(self, name: str) -> None:
        (IMAGE_DIRECTORY / name).write_text("\n".join([*self.elements, "</svg>\n"]))


def format_points(points: tuple[Point, ...]) -> str:
    return 'points="' + " ".join(f"{x:.1f},{y:.1f}" for x, y in points) + '"'


def draw_probe_axes(figure: Figure) -> None:
    figure.add_text(190, 22, "Probe axes", bold=True)
    figure.add_polygon((75, 100), (285, 100), (285, 270), (75, 270), fill=LIGHT_BLUE, stroke=BLUE)
    figure.add_text(230, 237, "image plane\ny = 0", color=BLUE)
    for left in range(75, 285, 15):
        corners = [(left + 16, 84), (left + 31, 84), (left - 1, 116), (left - 16, 116)]
        figure.add_polygon(*corners, fill=LIGHT_GRAY, stroke=GRAY)
    figure.add_text(195, 68, "array elements", color=GRAY)
    origin = (180, 100)
    figure.add_marker(*origin, BLACK)
    figure.add_arrow(origin, (335, 100))
    figure.add_text(335, 117, "x\nlateral")
    figure.add_arrow(origin, (125, 155))
    figure.add_text(120, 167, "y\nelevation")
    figure.add_arrow(origin, (180, 295))
    figure.add_text(180, 309, "z, depth")


def draw_receive_cone(figure: Figure) -> None:
    apex_x, apex_y, depth = 590, 100, 170
    left, right, bottom = apex_x - depth / 2, apex_x + depth / 2, apex_y + depth
    figure.add_text(apex_x, 22, "Receive cone of one element, f-number=1", bold=True)
    figure.add_polygon((apex_x, apex_y), (right, bottom), (left, bottom), fill=LIGHT_RED, stroke=RED)
    for index in range(-10, 11):
        figure.add_box(apex_x - 7.5 + 15 * index, apex_y - 16, 15, 16, color=RED if index == 0 else GRAY)
    figure.add_text(apex_x, 68, "element", color=RED)
    figure.add_marker(apex_x, 205, BLACK)
    figure.add_text(apex_x, 224, "voxel inside:\nweight > 0")
    figure.add_marker(705, 150, GRAY)
    figure.add_text(705, 169, "voxel outside:\nweight = 0", color=GRAY)
    figure.add_arrow((460, apex_y), (460, bottom))
    figure.add_line((450, bottom), (left, bottom), color=GRAY, dashed=True)
    figure.add_text(450, 185, "z", anchor="end")
    figure.add_range(left, right, bottom + 18)
    figure.add_text(apex_x, 309, "width = z / f-number")


def draw_axes() -> Figure:
    figure = Figure("The probe's axes, and the receive cone that the f-number defines", 330)
    draw_probe_axes(figure)
    draw_receive_cone(figure)
    return figure


def draw_time_axis() -> Figure:
    figure = Figure("Frames, ensembles, windows, bursts, a pause and a gap on a time axis", 440)
    frame_width, ensemble_size, window_size, window_hop = 16, 8, 6, 2
    ensemble_width = frame_width * ensemble_size

    def get_x(frame_index: float) -> float:
        return 130 + frame_width * frame_index

    def draw_ensemble(first_frame: int, sequence: int, top: int, *, is_lost: bool = False) -> None:
        color = RED if is_lost else BLUE
        for frame_index in range(first_frame, first_frame + ensemble_size):
            figure.add_box(get_x(frame_index) + 2, top, frame_width - 4, 22, color=color, dashed=is_lost)
        label = "gap: 3 is lost" if is_lost else f"sequence {sequence}"
        figure.add_box(get_x(first_frame) + 1, top + 32, ensemble_width - 2, 26, label, color=color, dashed=is_lost)

    def draw_heading(title: str, top: int) -> None:
        figure.add_text(16, top - 24, title, anchor="start", bold=True)
        figure.add_text(16, top + 11, "Frames", anchor="start")
        figure.add_text(16, top + 45, "Ensembles", anchor="start")

    draw_heading("Continuous acquisition, with one lost buffer", 46)
    for sequence in range(5):
        draw_ensemble(sequence * ensemble_size, sequence, 46, is_lost=sequence == 3)
    figure.add_text(16, 128, "Windows", anchor="start")
    figure.add_text(16, 145, f"sonoensemble\nsize={window_size} hop={window_hop}", anchor="start", color=GRAY)
    for start, end in [(0, 3 * ensemble_size), (4 * ensemble_size, 5 * ensemble_size)]:
        for index, first_frame in enumerate(range(start, end - window_size + 1, window_hop)):
            top = 120 + 18 * (index % (window_size // window_hop))
            figure.add_box(get_x(first_frame) + 2, top, window_size * frame_width - 4, 12, color=GRAY)
    figure.add_text(get_x(28), 136, "no window\nspans a gap", color=RED)
    figure.add_arrow((get_x(0), 186), (get_x(40), 186))
    figure.add_text(get_x(40), 201, "time", anchor="end")

    draw_heading("Acquisition in bursts", 256)
    for sequence in range(3):
        first_frame = 2 * sequence * ensemble_size
        draw_ensemble(first_frame, sequence, 256)
        figure.add_range(get_x(first_frame) + 1, get_x(first_frame + ensemble_size) - 1, 332, BLUE)
        figure.add_text(get_x(first_frame + ensemble_size / 2), 347, "burst", color=BLUE)
    for first_frame in (ensemble_size, 3 * ensemble_size):
        figure.add_range(get_x(first_frame) + 1, get_x(first_frame + ensemble_size) - 1, 332, GRAY)
        figure.add_text(get_x(first_frame + ensemble_size / 2), 347, "pause", color=GRAY)
    figure.add_range(get_x(0), get_x(2 * ensemble_size), 370)
    figure.add_text(get_x(ensemble_size), 385, "ensemble_period")
    figure.add_arrow((get_x(0), 408), (get_x(40), 408))
    figure.add_text(get_x(40), 423, "time", anchor="end")
    return figure


def measure_singular_values() -> tuple[list[float], int]:
    """Returns the singular values and the tissue rank from the element message of sonosvd."""
    log = subprocess.check_output(["gst-launch-1.0", "-m", *SVD_PIPELINE.split()], text=True, timeout=120)
    values = re.search(r"singular-values=\(double\)<([^>]*)>", log)
    rank = re.search(r"tissue-rank=\(gint64\)(\d+)", log)
    if values is None or rank is None:
        raise ValueError(f"no message with singular-values and tissue-rank in the output:\n{log}")
    return [float(value) for value in values[1].split(",")], int(rank[1])


def draw_singular_values(values: list[float], tissue_rank: int) -> Figure:
    figure = Figure("Singular values of a simulated ensemble, with the tissue rank that sonosvd reports", 370)
    left, right, top, bottom = 80, 780, 50, 310
    levels = [20 * math.log10(value / values[0]) for value in values]
    min_level = 10 * math.floor(min(levels) / 10 - 0.5)

    def get_x(component: float) -> float:
        return left + (right - left) * component / (len(values) + 1)

    def get_y(level: float) -> float:
        return top + (bottom - top) * level / min_level

    figure.add_text(16, 22, "Singular value, dB relative to the largest", anchor="start", bold=True)
    for tick in range(0, min_level - 1, -10):
        figure.add_line((left, get_y(tick)), (right, get_y(tick)), color=LIGHT_GRAY)
        figure.add_text(left - 10, get_y(tick), str(tick), anchor="end")
    figure.add_line((left, top - 10), (left, bottom), (right, bottom))
    for component in [1, *range(8, len(values) + 1, 8)]:
        figure.add_line((get_x(component), bottom), (get_x(component), bottom + 5))
        figure.add_text(get_x(component), bottom + 17, str(component))
    figure.add_text((left + right) / 2, bottom + 42, "Component")
    threshold_x = get_x(tissue_rank + 0.5)
    figure.add_line((threshold_x, top - 10), (threshold_x, bottom), color=RED, dashed=True)
    for index, level in enumerate(levels):
        figure.add_marker(get_x(index + 1), get_y(level), RED if index < tissue_rank else BLUE)
    label = f"tissue-rank={tissue_rank}: the first {tissue_rank} components are removed"
    figure.add_text(threshold_x + 10, get_y(-5), label, anchor="start", color=RED)
    figure.add_text(get_x(13), get_y(-36), "blood", color=BLUE)
    figure.add_text(get_x(50), get_y(-54), "noise floor", color=BLUE)
    figure.add_text(right, 22, SVD_PIPELINE.removesuffix(" ! fakesink"), anchor="end", color=GRAY)
    return figure


def draw_live_link() -> Figure:
    figure = Figure("The live link from a scanner process to sonoscannersrc", 300)
    figure.add_box(15, 15, 190, 270, color=GRAY)
    figure.add_text(110, 35, "Scanner process", bold=True)
    figure.add_box(30, 58, 160, 46, "Vendor's acquisition\nsoftware", color=BLACK)
    figure.add_arrow((110, 104), (110, 130))
    figure.add_box(30, 130, 160, 140, "Producer\n\nC, Python or\nMATLAB")

    figure.add_text(390, 35, "Same machine: shm://NAME", bold=True)
    figure.add_text(390, 56, "ring buffer in shared memory", color=GRAY)
    for index in range(6):
        figure.add_box(300 + 30 * index, 72, 30, 36, color=BLUE if index >= 3 else BLACK)
    figure.add_arrow((190, 150), (245, 150), (245, 90), (300, 90))
    figure.add_text(262, 78, "write")
    figure.add_text(528, 78, "read")
    figure.add_text(390, 124, "each slot holds one buffer", color=GRAY)
    figure.add_text(390, 163, "or")
    figure.add_text(390, 202, "Any machine: tcp://HOST:PORT", bold=True)
    figure.add_box(300, 222, 180, 36, "TCP: .sono records")
    figure.add_arrow((190, 240), (300, 240))

    figure.add_box(575, 15, 210, 270, color=GRAY)
    figure.add_text(680, 35, "GStreamer process", bold=True)
    figure.add_arrow((480, 90), (590, 90))
    figure.add_arrow((480, 240), (540, 240), (540, 116), (590, 116))
    figure.add_box(590, 72, 180, 60, "sonoscannersrc\n(listens)")
    figure.add_arrow((680, 132), (680, 158))
    figure.add_box(590, 158, 180, 46, "sonodas, sonosvd,\nsonopowerdoppler", color=BLACK)
    figure.add_arrow((680, 204), (680, 230))
    figure.add_box(590, 230, 180, 40, "Display or file", color=BLACK)
    return figure


def draw_layers() -> Figure:
    figure = Figure("The source layers, and the path of a buffer through a filter element", 450)
    layers = [
        (45, 90, "plugins/\ncuda/", "GStreamer elements;\nGPU kernels"),
        (143, 74, "core/stages/\ncore/link/, core/sim/", "processing, live data"),
        (225, 46, "core/io/", "readers and writers"),
        (279, 90, "core/model/\ncore/device/", "streams, memory,\nqueues"),
        (377, 46, "core/base/", "errors, math, JSON"),
    ]
    figure.add_text(50, 24, "Layers", anchor="start", bold=True)
    figure.add_text(235, 24, "Path of a buffer through a filter", anchor="start", color=BLUE, bold=True)
    for top, height, directories, description in layers:
        figure.add_box(42, top, 748, height, color=GRAY)
        figure.add_text(50, top + 15, directories, anchor="start", bold=True)
        description_y = top + 15 + LINE_HEIGHT * len(directories.splitlines())
        figure.add_text(50, description_y, description, anchor="start", color=GRAY)
    figure.add_arrow((22, 45), (22, 423))
    figure.add_text(12, 437, "Direction of #include: no layer includes a header from a layer above it.", anchor="start")

    figure.add_box(235, 68, 52, 44, "sink\npad", color=BLACK)
    figure.add_arrow((287, 90), (310, 90), color=BLUE)
    figure.add_box(310, 68, 70, 44, "Filter")
    figure.add_arrow((380, 90), (403, 90), color=BLUE)
    figure.add_box(403, 68, 110, 44, "StageRunner")
    figure.add_arrow((458, 112), (458, 160), color=BLUE)
    figure.add_box(403, 160, 110, 40, "Stage")
    figure.add_text(393, 180, "process()", anchor="end", color=BLUE)
    figure.add_arrow((458, 200), (458, 304), color=BLUE)
    figure.add_text(448, 248, "enqueues work", anchor="end", color=BLUE)
    figure.add_box(403, 304, 297, 40, "Plan on a Queue (CPU or CUDA)")
    figure.add_arrow((648, 304), (648, 112), color=BLUE)
    figure.add_text(658, 248, "output buffer", anchor="start", color=BLUE)
    figure.add_box(596, 68, 104, 44, "OutputPort")
    figure.add_arrow((700, 90), (723, 90), color=BLUE)
    figure.add_box(723, 68, 58, 44, "source\npad", color=BLACK)
    return figure


def main() -> None:
    draw_axes().save("axes.svg")
    draw_time_axis().save("time-axis.svg")
    draw_singular_values(*measure_singular_values()).save("singular-values.svg")
    draw_live_link().save("live-link.svg")
    draw_layers().save("layers.svg")


if __name__ == "__main__":
    main()
