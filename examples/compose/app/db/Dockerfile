FROM debian:bookworm-slim
RUN apt-get update -qq \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends postgresql-15 >/dev/null \
 && rm -rf /var/lib/apt/lists/*
USER postgres
ENV PATH=/usr/lib/postgresql/15/bin:$PATH PGDATA=/var/lib/postgresql/shop
RUN initdb --auth=trust --encoding=UTF8 && echo 'host all all all trust' >> "$PGDATA/pg_hba.conf"
EXPOSE 5432
CMD ["postgres", "-c", "listen_addresses=*", "-c", "fsync=off"]
