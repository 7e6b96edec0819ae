# An image that runs the example worker. docs/deployment.md says how to put your own app in.

FROM python:3.11-slim AS build
# Separated by commas, such as kafka,metrics.
ARG EXTRAS=""
WORKDIR /src
COPY pyproject.toml README.md ./
COPY milvaion_worker milvaion_worker
RUN python -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir ".${EXTRAS:+[$EXTRAS]}"

FROM python:3.11-slim
COPY --from=build /opt/venv /opt/venv
WORKDIR /app
COPY examples/basic_worker.py app.py
ENV PATH="/opt/venv/bin:$PATH" \
    PYTHONUNBUFFERED=1 \
    MILVAION_HEALTH_HOST=0.0.0.0 \
    MILVAION_HEALTH_PORT=8080
# A number, which Kubernetes needs to verify runAsNonRoot.
USER 10001:10001
EXPOSE 8080
# Not urllib, which would go through a proxy that is set in the environment.
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s CMD ["python", "-c", "import http.client, os, sys; probe = http.client.HTTPConnection('127.0.0.1', int(os.environ['MILVAION_HEALTH_PORT'])); probe.request('GET', '/livez'); sys.exit(probe.getresponse().status != 200)"]
# No shell and no init: the worker is PID 1, gets the signals and reaps orphans.
ENTRYPOINT ["milvaion-worker"]
CMD ["run", "app.py"]
