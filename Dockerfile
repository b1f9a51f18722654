# One image for the command, the Dask scheduler and its workers. See docs/guides/deployment.md.
ARG PYTHON=3.11
FROM python:${PYTHON}-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY datasets/shop-agent datasets/shop-agent
COPY datasets/support-triage datasets/support-triage
COPY eval_pipeline eval_pipeline
RUN python -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --constraint constraints.txt '.[dask,postgres,s3]'

FROM python:${PYTHON}-slim
# Runs record the commit that they were made at.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 eval
COPY --from=build /opt/venv /opt/venv
COPY constraints.txt /opt/constraints.txt
ENV PATH=/opt/venv/bin:$PATH
ARG VERSION
# The build fails where the tag would name another version than the one inside.
RUN test "$(eval-pipeline --version)" = "$VERSION" && python -c 'import dagster_postgres, distributed, obstore'
LABEL org.opencontainers.image.title=eval-pipeline org.opencontainers.image.version=$VERSION
USER 10001
WORKDIR /home/eval
CMD ["eval-pipeline", "--help"]
