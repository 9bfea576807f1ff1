# One image for the operator and the sidecar. x86-64 only.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
RUN python -m venv /opt/kiwi-operator
ENV PATH=/opt/kiwi-operator/bin:$PATH
COPY . /source
# The build downloads RocksDB from conda-forge. Nothing is downloaded at run time.
RUN pip install --no-cache-dir /source
# Cached inside the package, where any user can read it from a read-only root.
RUN kiwi-store precompile && chmod -R a+rX /opt/kiwi-operator

FROM ${BASE}
COPY --from=build /opt/kiwi-operator /opt/kiwi-operator
ENV PATH=/opt/kiwi-operator/bin:$PATH PYTHONUNBUFFERED=1
USER 10001:10001
CMD ["kiwi-operator", "run"]
