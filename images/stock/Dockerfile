# The stock sandbox. evalctl builds it on first use, and puts the host's CAs beside this file as host-ca.crt.

# Debian 12 has Node 18, which is too old for several agents. Its npm fetches a current one.
# That npm is several hundred packages and is used once, so they are only unpacked, and in a step that keeps none of them.
FROM debian:bookworm-slim AS node
COPY host-ca.crt /tmp/host-ca.crt
RUN mkdir -p /tmp/packages/partial /out/bin /out/lib/node_modules \
 && apt-get update -qq \
 && apt-get install -y -qq --download-only --no-install-recommends -o Dir::Cache::archives=/tmp/packages npm >/dev/null \
 && find /tmp/packages -name '*.deb' | xargs -P 4 -I DEB sh -c 'dpkg-deb --fsys-tarfile DEB | tar -x --skip-old-files --keep-directory-symlink -C /' \
 && ldconfig \
 && NODE_EXTRA_CA_CERTS=/tmp/host-ca.crt npm install --silent --no-audit --prefix /tmp/fetch node@24 npm@11 \
 && cp -L /tmp/fetch/node_modules/node/bin/node /out/bin/node \
 && find /tmp/fetch/node_modules/node -type d -path '*/node-linux-*/include' -prune -exec cp -r {} /out/ \; \
 && mv /tmp/fetch/node_modules/npm /out/lib/node_modules/npm \
 && ln -s ../lib/node_modules/npm/bin/npm-cli.js /out/bin/npm \
 && ln -s ../lib/node_modules/npm/bin/npx-cli.js /out/bin/npx \
 && rm -rf /tmp/* /root/.npm /usr/share/nodejs /usr/include /var/lib/apt/lists
# The classic builder keeps this stage, and `evalctl clean` finds it by the label.
LABEL evalctl.cache=stage

FROM debian:bookworm-slim
# An image that is cut short is thrown away, so dpkg need not wait for the disk after each file.
RUN export DEBIAN_FRONTEND=noninteractive \
 && apt-get update -qq \
 && apt-get install -y -qq --no-install-recommends -o Dpkg::Options::=--force-unsafe-io -o Dpkg::Use-Pty=0 \
      bzip2 ca-certificates curl g++ gcc git jq less libc6-dev make patch procps python3 python3-dev python3-venv \
      ripgrep unzip xz-utils >/dev/null \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb \
 && python3 -m venv /opt/venv
COPY --from=node /out/ /usr/local/
ENV PATH=/opt/venv/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    VIRTUAL_ENV=/opt/venv \
    LANG=C.UTF-8 \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    NPM_CONFIG_UPDATE_NOTIFIER=false
RUN node --version && npm --version
