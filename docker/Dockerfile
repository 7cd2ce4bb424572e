# Build from the repository root. EXTRAS names the package's extras: see README.md here.
FROM python:3.15-slim

ARG EXTRAS=plot
RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir "/source[${EXTRAS}]"

# Any --user can add to the compiled code, as another processor needs, and write font lists.
ENV HOME=/tmp NUMBA_CACHE_DIR=/var/cache/gpusvm
RUN gpusvm compile && chmod -R a+rwX "$NUMBA_CACHE_DIR"
USER 1000:1000
WORKDIR /data
ENTRYPOINT ["gpusvm"]
CMD ["demo"]
