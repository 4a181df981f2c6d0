name: batchfit

services:
  batchfit:
    image: batchfit:cpu
    pull_policy: build
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args: {DEVICE: cpu, EXTRAS: "${EXTRAS:-hub}"}
    environment:
      BATCHFIT_TOKEN: ${BATCHFIT_TOKEN:?set it to 16 or more random characters}
      BATCHFIT_DATABASE: postgresql://batchfit@postgres/batchfit
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a new password}
    ports: ["127.0.0.1:8470:8470"]
    volumes: ["data:/data"]
    # Loader workers pass their batches through shared memory.
    shm_size: 2gb
    # Reaps the probes of a worker that was killed.
    init: true
    restart: unless-stopped
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17-bookworm
    environment:
      POSTGRES_USER: batchfit
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a new password}
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=batchfit]
      interval: 5s

volumes:
  data:
  postgres:
