FROM debian:bookworm-slim
RUN apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends python3-psycopg2 python3-pytest >/dev/null \
 && rm -rf /var/lib/apt/lists/*
WORKDIR /app
