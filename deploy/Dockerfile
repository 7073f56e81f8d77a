# Build from the repository's root: docker build -f deploy/Dockerfile -t fleetmend .
FROM python:3.11.13-slim-bookworm AS base

FROM base AS build
COPY . /src
RUN python -m venv /opt/fleetmend \
    && /opt/fleetmend/bin/pip install --no-cache-dir -c /src/constraints.txt /src

FROM base
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/fleetmend fleetmend \
    && install -d -o fleetmend -g fleetmend -m 0700 /var/lib/fleetmend
COPY --from=build /opt/fleetmend /opt/fleetmend
ENV PATH=/opt/fleetmend/bin:$PATH \
    PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /var/lib/fleetmend
ENTRYPOINT ["fleetmend"]
CMD ["worker"]
