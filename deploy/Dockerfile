# From the repository's root: docker build -f deploy/Dockerfile -t callwright:0.1.0 .
FROM python:3.11.14-slim-bookworm AS build
WORKDIR /src
COPY pyproject.toml README.md deploy/constraints.txt ./
COPY parsers parsers
COPY proxy proxy
RUN python -m venv /opt/callwright \
    && /opt/callwright/bin/pip install --no-cache-dir --constraint constraints.txt '.[redis]'

FROM python:3.11.14-slim-bookworm
COPY --from=build /opt/callwright /opt/callwright
ENV PATH=/opt/callwright/bin:$PATH CALLWRIGHT_HOST=0.0.0.0 CALLWRIGHT_PORT=8484 HF_HOME=/tmp/hub
# glibc then gives a large request's memory back, instead of keeping it for each thread.
ENV MALLOC_MMAP_THRESHOLD_=131072
USER 10001:10001
EXPOSE 8484
HEALTHCHECK --interval=15s --timeout=5s --start-period=10s \
    CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ['CALLWRIGHT_PORT'])); c.request('GET', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["callwright"]
CMD ["serve"]
