FROM node:24-slim AS page
WORKDIR /src/web
COPY web/package.json web/package-lock.json web/.npmrc ./
RUN npm ci --ignore-scripts
COPY web ./
RUN npm run build

FROM python:3.11-slim AS build
ARG EXTRAS=otel,s3
WORKDIR /src
COPY pyproject.toml constraints.txt hatch_build.py README.md ./
COPY shared shared
COPY api api
COPY worker worker
COPY cli cli
COPY --from=page /src/api/turnstream_api/static api/turnstream_api/static
RUN python -m venv /opt/turnstream \
    && /opt/turnstream/bin/pip install --no-cache-dir --constraint constraints.txt ".[$EXTRAS]"

FROM python:3.11-slim
COPY --from=build /opt/turnstream /opt/turnstream
ENV PATH=/opt/turnstream/bin:$PATH PYTHONUNBUFFERED=1
RUN useradd --uid 10001 --no-create-home turnstream
USER 10001
WORKDIR /app
EXPOSE 8000
CMD ["turnstream", "api", "--host", "0.0.0.0"]
