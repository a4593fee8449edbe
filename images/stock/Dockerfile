# The stock sandbox. evalctl builds it on first use, and puts the host's CAs beside this file as host-ca.crt.

# Debian 12 has Node 18, which is too old for several agents. Its npm fetches a current one.
FROM debian:bookworm-slim AS node
ENV DEBIAN_FRONTEND=noninteractive
RUN apt-get update -qq && apt-get install -y -qq --no-install-recommends ca-certificates npm >/dev/null
COPY host-ca.crt /tmp/host-ca.crt
RUN NODE_EXTRA_CA_CERTS=/tmp/host-ca.crt npm install --silent --no-audit --prefix /tmp/fetch node@24 npm@11 \
 && mkdir -p /out/bin /out/lib/node_modules \
 && cp -L /tmp/fetch/node_modules/node/bin/node /out/bin/node \
 && find /tmp/fetch/node_modules/node -type d -path '*/node-linux-*/include' -prune -exec cp -r {} /out/ \; \
 && cp -r /tmp/fetch/node_modules/npm /out/lib/node_modules/npm \
 && ln -s ../lib/node_modules/npm/bin/npm-cli.js /out/bin/npm \
 && ln -s ../lib/node_modules/npm/bin/npx-cli.js /out/bin/npx
# The classic builder keeps this stage, and `evalctl clean` finds it by the label.
LABEL evalctl.cache=stage

FROM debian:bookworm-slim
RUN export DEBIAN_FRONTEND=noninteractive \
 && apt-get update -qq \
 && apt-get install -y -qq --no-install-recommends \
      bzip2 ca-certificates curl g++ gcc git jq less libc6-dev make patch procps python3 python3-dev python3-venv \
      ripgrep unzip xz-utils >/dev/null \
 && rm -rf /var/lib/apt/lists/* \
 && python3 -m venv /opt/venv
COPY --from=node /out/ /usr/local/
ENV PATH=/opt/venv/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    VIRTUAL_ENV=/opt/venv \
    LANG=C.UTF-8 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    NPM_CONFIG_UPDATE_NOTIFIER=false
RUN node --version && npm --version
