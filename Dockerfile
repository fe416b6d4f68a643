# towpath with its examples. A project from `towpath init` builds on this image.
ARG BASE_IMAGE=python:3.15-slim
FROM ${BASE_IMAGE} AS build
COPY . /source
WORKDIR /source
RUN python3 -m venv /opt/towpath \
    && /opt/towpath/bin/pip install --no-cache-dir --compile -c constraints.txt ".[kubernetes]"

FROM ${BASE_IMAGE}
COPY --from=build /opt/towpath /opt/towpath
RUN useradd --uid 1000 --create-home towpath && install -d -o towpath /project
ENV PATH=/opt/towpath/bin:$PATH HOME=/home/towpath DO_NOT_TRACK=1
USER 1000
WORKDIR /examples
COPY deployments deployments
# This also installs the models' npm packages, so that no run has to.
RUN towpath check --models
