# shellcheck shell=bash disable=SC2154
# Gives the tests a Docker engine that holds the base image. Source common.sh first.

base_image=debian:bookworm-slim
engine_home=$state/engine

engine_answers() { docker version --format '{{.Server.APIVersion}}' >/dev/null 2>&1; }

# Debian 12 packages no Compose 2, so the engine and its plugins are unpacked from Debian 13, without installing them.
# Only runc stays the system's: the newer one needs a newer C library.
unpack_engine() {
  local unpacked=$engine_home/unpacked program
  as_root rm -rf "$unpacked"
  as_root mmdebstrap --quiet --variant=extract --include=containerd,docker.io,docker-buildx,docker-compose trixie "$unpacked"
  for program in sbin/dockerd sbin/docker-proxy bin/containerd bin/containerd-shim-runc-v2; do
    install -D -t "$engine_home/bin" "$unpacked/usr/$program"
  done
  install -D -t "$engine_home/client/cli-plugins" "$unpacked"/usr/libexec/docker/cli-plugins/docker-{buildx,compose}
  as_root rm -rf "$unpacked"
}

# The private engine leaves the machine's network alone: it has no bridge and writes no firewall rule.
start_private_engine() {
  need_programs docker=docker.io runc=runc docker-init=docker.io mmdebstrap=mmdebstrap ip=iproute2
  step "Starting a private Docker engine"
  mkdir -p "$engine_home"
  once unpack_engine
  export DOCKER_HOST=unix://$engine_home/engine.sock DOCKER_CONFIG=$engine_home/client
  engine_answers && return

  as_root env PATH="$engine_home/bin:$PATH:/usr/sbin" setsid --fork dockerd \
    --host "$DOCKER_HOST" --group "$(id -g)" --pidfile "$engine_home/pid" \
    --data-root "$engine_home/data" --exec-root "$engine_home/run" \
    --bridge none --iptables=false --ip-forward=false --ip-masq=false </dev/null &>"$engine_home/log"
  trap stop_private_engine EXIT
  local deadline=$((SECONDS + 90))
  until engine_answers; do
    ((SECONDS < deadline)) || die "the engine did not start: $(tail -n 5 "$engine_home/log")"
    sleep 0.3
  done
}

stop_private_engine() {
  local pid
  pid=$(cat "$engine_home/pid" 2>/dev/null) || return 0
  as_root kill "$pid"
  timeout 30 tail --pid="$pid" -f /dev/null || true
}

# Where no registry can be reached, the base image is made from Debian's packages.
provide_base_image() {
  docker image inspect "$base_image" &>/dev/null && return
  step "Getting $base_image"
  timeout 120 docker pull --quiet "$base_image" 2>/dev/null && return
  need_programs mmdebstrap=mmdebstrap
  as_root mmdebstrap --quiet --variant=apt bookworm "$state/base.tar"
  docker import --change 'CMD ["bash"]' "$state/base.tar" "$base_image"
  as_root rm "$state/base.tar"
}

provide_engine() {
  if engine_answers; then
    # Tests run with a fresh home, which has neither the user's context nor their plugins.
    DOCKER_HOST=${DOCKER_HOST:-$(docker context inspect --format '{{.Endpoints.docker.Host}}')}
    export DOCKER_HOST DOCKER_CONFIG=${DOCKER_CONFIG:-$HOME/.docker}
  else
    start_private_engine
  fi
  provide_base_image
}
