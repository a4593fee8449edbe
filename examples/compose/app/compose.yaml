services:
  db:
    # In a project of your own, this would be `image: postgres`.
    build: db
    ports: ["5432:5432"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1]
      interval: 500ms
      retries: 120

  app:
    build: .
    command: pytest
    volumes: [".:/app"]
    depends_on:
      db: { condition: service_healthy }
