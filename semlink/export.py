"""Saves a stretch of a stream's history as video."""

from contextlib import suppress
from pathlib import Path

from link_core.captions import caption_for, captioned
from link_core.errors import InputError, NotFoundError
from link_core.times import format_time, from_ms, parse_time, to_ms
from link_core.video_writer import VideoWriter
from link_lab.progress import progress_bar
from semlink.client import Client

COMMENT = "Reconstructed by Semlink. These are not the camera's own pixels."
MAX_FRAMES = 5_000_000


def export_video(client: Client, name: str, out: Path, since: str | None, until: str | None, fps: float) -> int:
    """Returns the number of frames. The range is clipped to the history. An old file is replaced last."""
    client.frame(name)  # names the known streams if this is not one
    stream = next(stream for stream in client.streams() if stream.name == name)
    held = to_ms(stream.first), to_ms(stream.last) - round(1000 * max(0.0, stream.age_s - 3))
    first, last = (to_ms(parse_time(text)) if text else bound for text, bound in zip((since, until), held, strict=True))
    if since and until and first >= last:
        raise InputError("--since must be before --until")
    first, last = max(first, held[0]), min(last, to_ms(stream.last))
    count, written = int((last - first) * fps / 1000) + 1, 0
    if count > MAX_FRAMES:
        raise InputError(f"that is over {MAX_FRAMES:,} frames; give a shorter range or a lower --fps")
    out.parent.mkdir(parents=True, exist_ok=True)
    partial = out.with_name(f"{out.name}.partial")
    try:
        with VideoWriter(partial, COMMENT) as video, progress_bar("frames") as report:
            for index in range(count if first <= last else 0):
                with suppress(NotFoundError):  # before the first picture
                    frame = client.frame(name, from_ms(time_ms := first + round(index * 1000 / fps)))
                    words = f"{caption_for(frame.provenance, frame.health, frame.age_s)}  {format_time(time_ms)[:19]}Z"
                    video.write(captioned(frame.image, words), round(written * 1000 / fps))
                    written += 1
                report(index + 1, count)
        if not written:
            raise NotFoundError(
                f"{name} has no picture then; its history runs from {' to '.join(map(format_time, held))}"
            )
        partial.replace(out)
    finally:
        partial.unlink(missing_ok=True)
    return written
