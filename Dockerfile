# One image for the operator and the sidecar. x86-64 only.
# It runs as any user on a read-only root, and downloads and compiles nothing at run time.
ARG BASE=python:3.11-slim-bookworm

# Bytecode is never checked against its source, so it survives a tool that rewrites timestamps.
FROM ${BASE} AS python
# The base image has none for the standard library, so every process would compile that again.
RUN python -m compileall -q -f --invalidation-mode unchecked-hash -x '/(site-packages|test)/' \
    "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"

# The lists alone, so that no other edit to pyproject.toml installs anything again.
FROM python AS requirements
COPY pyproject.toml /
RUN python -c 'import pathlib, tomllib; \
    settings = tomllib.loads(pathlib.Path("/pyproject.toml").read_text()); \
    pathlib.Path("/build.txt").write_text("\n".join(settings["build-system"]["requires"])); \
    pathlib.Path("/all.txt").write_text("\n".join(settings["project"]["dependencies"]))'
# These two serve only the sandbox, and take 100 MB.
RUN grep -Ev '^(cryptography|py-rattler)\b' /all.txt >/run.txt

FROM python AS dependencies
COPY --from=requirements /run.txt /
RUN python -m venv --without-pip /opt/kiwi-operator \
    && python -m pip --python /opt/kiwi-operator install --no-cache-dir --no-compile -r /run.txt \
    && find /opt/kiwi-operator -type d -name tests -prune -exec rm -r {} + \
    && python -m compileall -q -f -j 0 --invalidation-mode unchecked-hash /opt/kiwi-operator/lib \
    && chmod -R a+rX /opt/kiwi-operator

FROM python AS rocksdb
COPY --from=requirements /build.txt /
RUN python -m venv /opt/build && /opt/build/bin/pip install --no-cache-dir -r /build.txt
WORKDIR /source
COPY hatch_build.py ./
RUN /opt/build/bin/python hatch_build.py && rm -rf ~/.cache

FROM rocksdb AS wheel
COPY . ./
RUN /opt/build/bin/pip wheel --no-cache-dir --no-build-isolation --no-deps --wheel-dir /wheel .

# Installed under a root of its own, so that a new release of ours is one small layer.
FROM dependencies AS package
COPY --from=wheel /wheel /wheel
RUN python -m pip --python /opt/kiwi-operator install --no-cache-dir --no-compile --no-deps \
        --root /package /wheel/*.whl \
    && rm /package/opt/kiwi-operator/bin/kiwi-sandbox \
    && python -m compileall -q --invalidation-mode unchecked-hash -s /package -p / /package \
    && PYTHONPATH="$(echo /package/opt/kiwi-operator/lib/*/site-packages)" \
        /package/opt/kiwi-operator/bin/kiwi-store precompile \
    && chmod -R a+rX /package

FROM python
COPY --from=dependencies /opt/kiwi-operator /opt/kiwi-operator
COPY --from=package /package/opt/kiwi-operator /opt/kiwi-operator
ENV PATH=/opt/kiwi-operator/bin:$PATH PYTHONUNBUFFERED=1
LABEL org.opencontainers.image.title=kiwi-operator org.opencontainers.image.licenses=Apache-2.0
USER 10001:10001
CMD ["kiwi-operator", "run"]
