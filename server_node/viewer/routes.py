"""The HTTP face of the query service."""

import json
from collections.abc import AsyncIterator
from contextlib import aclosing
from pathlib import Path
from typing import TypeVar

from google.protobuf import json_format
from google.protobuf.message import Message
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from link_core.errors import InputError, SemlinkError
from link_core.times import parse_time, to_ms
from link_core.user_files import parse_number
from link_core.wire import query_pb2 as pb
from server_node.frames import Frames, Style
from server_node.query import Query
from server_node.viewer.trends import Trends

Parsed = TypeVar("Parsed", bound=Message)
_MARKED = Style(marked=True)


def _parsed(request: Request, message: Parsed) -> Parsed:
    """Query parameters are the fields of the gRPC request."""
    fields: dict[str, object] = {key: {"true": True}.get(value, value) for key, value in request.query_params.items()}
    fields["stream"] = request.query_params.get("stream", "")
    if "region" in fields:
        fields["region"] = request.query_params["region"].split(",")
    try:
        return json_format.ParseDict(fields, message)
    except json_format.ParseError as error:
        raise InputError(str(error).splitlines()[0][:200]) from error


def _json(message: Message) -> str:
    return json.dumps(json_format.MessageToDict(message, True, True))


def _reply(message: Message) -> Response:
    return Response(_json(message), media_type="application/json")


def viewer_routes(query: Query, frames: Frames, trends: Trends) -> list[BaseRoute]:
    async def streams(_: Request) -> Response:
        return _reply(await query.ListStreams(pb.ListStreamsRequest()))

    async def frame(request: Request) -> Response:
        return _reply((await query.GetFrame(_parsed(request, pb.GetFrameRequest()))).frame)

    async def events(request: Request) -> Response:
        return _reply(await query.ListEvents(_parsed(request, pb.ListEventsRequest())))

    async def trend(request: Request) -> Response:
        return JSONResponse(list(trends.samples.get(request.query_params.get("stream", ""), ())))

    async def snapshot(request: Request) -> Response:
        order = _parsed(request, pb.GetSnapshotRequest())

        async def lines() -> AsyncIterator[str]:
            try:
                async with aclosing(query.GetSnapshot(order)) as responses:
                    async for response in responses:
                        yield _json(response) + "\n"
            except SemlinkError as error:
                yield json.dumps({"error": str(error)}) + "\n"

        return StreamingResponse(lines(), media_type="application/x-ndjson")

    async def still(request: Request) -> Response:
        at = request.query_params.get("at")
        picture = await frames.get(request.path_params["name"], to_ms(parse_time(at)) if at else None, _MARKED)
        return Response(picture.image, media_type="image/jpeg")

    async def motion(request: Request) -> Response:
        fps = parse_number(request.query_params.get("fps", "0"), "fps")
        pictures = frames.watch(request.path_params["name"], fps, _MARKED)
        first = await anext(pictures, None)  # so that a refusal gets its status

        async def parts() -> AsyncIterator[bytes]:
            picture = first
            async with aclosing(pictures):
                while picture is not None:
                    yield b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (
                        len(picture.image),
                        picture.image,
                    )
                    picture = await anext(pictures, None)

        return StreamingResponse(parts(), media_type="multipart/x-mixed-replace; boundary=frame")

    return [
        Route("/api/streams", streams),
        Route("/api/frame", frame),
        Route("/api/events", events),
        Route("/api/trend", trend),
        Route("/api/snapshot", snapshot, methods=["POST"]),
        Route("/streams/{name:path}.jpg", still),
        Route("/streams/{name:path}.mjpeg", motion),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
