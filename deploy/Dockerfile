# One image serves the edge, the emulator and the server. It has no torch.
# The GPU server is built with EXTRAS=[gpu].
FROM python:3.11-slim AS build
ARG EXTRAS=
COPY . /src
RUN python -m venv /opt/semlink && /opt/semlink/bin/pip install --no-cache-dir "/src${EXTRAS}"

FROM python:3.11-slim
# A new volume takes its owner from these folders.
RUN useradd --uid 10001 --create-home semlink \
    && install -d -o semlink -m 700 /data /secrets /secrets/server /secrets/edge /secrets/viewer /secrets/control
COPY --from=build /opt/semlink /opt/semlink
ENV PATH=/opt/semlink/bin:$PATH
USER semlink
WORKDIR /data
ENTRYPOINT ["semlink"]
