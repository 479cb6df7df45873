"""True pixels in few bytes: one AV1 key frame with no container.

AVIF's boxes and the AV1 sequence header would outweigh a 40-byte look, so a picture is only its
size, one byte of coding tools, and the frame's data. The decoder writes the header back.
"""

import io
import struct

import av
import cv2
import numpy as np
import PIL.AvifImagePlugin
import PIL.Image

from link_core.arrays import Image
from link_core.errors import LimitError, PeerError
from link_core.limits import MAX_SIDE_PX, check_frame_size

_LARGE = 0x80
_SEQUENCE_HEADER, _FRAME = 1, 6


def _units(stream: bytes) -> dict[int, bytes]:
    """The payload of each type of AV1 open bitstream unit."""
    units, reader = {}, io.BytesIO(stream)
    while header := reader.read(1):
        size = shift = 0
        while shift < 35:
            byte = reader.read(1)[0]
            size, shift = size | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                break
        units[header[0] >> 3] = reader.read(size)
    return units


def one_frame_of(stream: bytes) -> bytes:
    """One packet of video, cut down to what can make at most one frame."""
    try:
        units = _units(stream)
    except IndexError as error:
        raise PeerError("a frame of video is cut short") from error
    return _packet(units.get(_SEQUENCE_HEADER, b"")[:127], units.get(_FRAME, b""))


def _packet(header: bytes, frame: bytes) -> bytes:
    sequence = bytes([_SEQUENCE_HEADER << 3 | 2, len(header)]) + header if header else b""
    return b"\x12\0" + sequence + bytes([_FRAME << 3]) + frame


def encode_picture(image: Image, quality: int, hurry: bool = False) -> bytes:
    """`quality` is 0 to 100. A `hurry` halves the time, for about half a decibel."""
    height, width = image.shape[:2]
    speed = 6 if width * height < 120_000 and not hurry else 7 if width * height < 500_000 else 9
    avif = io.BytesIO()
    PIL.Image.fromarray(image).save(
        avif, "AVIF", quality=quality, speed=speed, max_threads=1, autotiling=False, advanced={"tune": "psnr"}
    )
    units = _units(avif.getvalue().partition(b"mdat")[2])
    bits = "".join(f"{byte:08b}" for byte in units[_SEQUENCE_HEADER])
    tools_at = 18 + int(bits[10:14], 2) + 1 + int(bits[14:18], 2) + 1
    tools = int(bits[tools_at : tools_at + 6], 2)
    if max(width, height) < 256:
        return bytes([tools, width, height]) + units[_FRAME]
    return struct.pack(">BHH", tools | _LARGE, width, height) + units[_FRAME]


def _split(data: bytes) -> tuple[int, int, int, bytes]:
    header = struct.Struct(">BHH" if data and data[0] & _LARGE else "BBB")
    try:
        tools, width, height = header.unpack_from(data)
        check_frame_size(width, height)
    except (struct.error, LimitError) as error:
        raise PeerError("a picture has a bad header") from error
    return tools & 0x3F, width, height, data[header.size :]


def picture_size(data: bytes) -> tuple[int, int]:
    return _split(data)[1:3]


def av1_decoder(most_px: int) -> "av.VideoCodecContext":
    decoder = av.CodecContext.create("libdav1d", "r")
    assert isinstance(decoder, av.VideoCodecContext)
    # FFmpeg counts a frame's pixels with the padding of its rows.
    decoder.thread_count, decoder.options = 1, {"max_pixels": str(most_px + 64 * MAX_SIDE_PX)}
    return decoder


def decode_picture(data: bytes) -> Image:
    tools, width, height, frame = _split(data)
    # A reduced still-picture header: main profile, any level, 16-bit sizes, 8-bit full-range 4:2:0.
    bits = f"00011{31:05b}11111111{width - 1:016b}{height - 1:016b}{tools:06b}" + "0001000010000000"
    stream = _packet(int(bits, 2).to_bytes(len(bits) // 8), frame)
    decoder = av1_decoder(width * height)
    try:
        (picture,) = decoder.decode(av.Packet(stream)) or decoder.decode(None)
    except (av.FFmpegError, ValueError) as error:
        raise PeerError("a picture does not decode") from error
    luma, blue, red = (
        cv2.resize(np.frombuffer(bytes(plane), np.uint8).reshape(plane.height, -1)[:, : plane.width], (width, height))
        for plane in picture.planes
    )
    return cv2.cvtColor(cv2.merge([luma, red, blue]), cv2.COLOR_YCrCb2RGB)
