"""Self-contained HTML reports, with their tables, plots and videos."""

import base64
import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import av
import jinja2

from link_core.arrays import Image
from link_core.frame_messages import encode
from link_core.wire.query_pb2 import ENCODING_PNG

MAX_EMBEDDED_VIDEO_BYTES = 12 * 2**20
Curve = tuple[Sequence[float], Sequence[float]]
Row = Mapping[str, Any]


def _png_url(content: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(content).decode()}"


def _opening(path: Path) -> Iterator[str]:
    """As much of a video as is reasonable to embed, in pieces of base64 so that it is never all in memory."""
    with tempfile.TemporaryFile() as cut:
        with av.open(path) as whole, av.open(cut, "w", format="mp4") as part:
            stream = part.add_stream_from_template(whole.streams.video[0])
            for packet in whole.demux(video=0):
                if cut.tell() > MAX_EMBEDDED_VIDEO_BYTES or packet.dts is None:
                    break
                packet.stream = stream
                part.mux(packet)
        cut.seek(0)
        while piece := cut.read(3 * 2**16):
            yield base64.b64encode(piece).decode()


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else "-" if value is None else str(value)


@dataclass
class Report:
    """Pictures are also saved beside report.html, and `figures` with every table as report.json."""

    title: str
    folder: Path
    figures: dict[str, Any] = field(default_factory=dict)
    _parts: list[dict[str, Any]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)

    def table(self, name: str, heading: str, rows: Sequence[Row], note: str = "") -> None:
        """Prints it too."""
        rows = [{key: None if value != value else value for key, value in row.items()} for row in rows]  # NaN
        self.figures[name] = rows
        columns = list(dict.fromkeys(column for row in rows for column in row))
        cells = [columns, *([_shown(row.get(column)) for column in columns] for row in rows)]
        self._parts.append({"heading": heading, "cells": cells, "note": note})
        widths = [max(len(line[at]) for line in cells) for at in range(len(columns))]
        print(
            f"\n{heading}", *("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells), sep="\n", flush=True
        )

    def words(self, heading: str, lines: Sequence[str]) -> None:
        self._parts.append({"heading": heading, "lines": lines})

    def plot(
        self, name: str, heading: str, x_label: str, y_label: str, curves: Mapping[str, Curve], log: str = ""
    ) -> None:
        """`log` names the axes that are logarithmic."""
        from matplotlib.figure import Figure
        from matplotlib.ticker import FuncFormatter

        figure = Figure(figsize=(8.5, 3.6))
        figure.subplots_adjust(0.09, 0.14, 0.78, 0.96)
        axes = figure.subplots()
        for label, (x, y) in curves.items():
            axes.plot(x, y, marker="o" if len(x) < 20 else None, label=label)
        axes.set(xlabel=x_label, ylabel=y_label, **{f"{axis}scale": "log" for axis in log})
        for axis in log:
            getattr(axes, f"{axis}axis").set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.grid(alpha=0.3, which="both")
        axes.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        figure.savefig(self.folder / f"{name}.png", dpi=110)
        self._parts.append({"heading": heading, "image": _png_url((self.folder / f"{name}.png").read_bytes())})

    def picture(self, name: str, heading: str, image: Image, note: str = "") -> None:
        (self.folder / f"{name}.png").write_bytes(png := encode(image, ENCODING_PNG))
        self._parts.append({"heading": heading, "image": _png_url(png), "note": note})

    def video(self, heading: str, path: Path) -> None:
        whole = path.stat().st_size <= MAX_EMBEDDED_VIDEO_BYTES
        note = "" if whole else f"The opening; all of it is in {path.name}."
        self._parts.append({"heading": heading, "video": _opening(path), "note": note})

    def save(self) -> Path:
        template = jinja2.Environment(loader=jinja2.PackageLoader("link_lab"), autoescape=True).get_template(
            "report.html"
        )
        (self.folder / "report.json").write_text(json.dumps(self.figures, indent=1, default=float) + "\n")
        template.stream(title=self.title, parts=self._parts).dump(str(self.folder / "report.html"), "utf-8", "replace")
        return self.folder / "report.html"
