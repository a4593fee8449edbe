# shellcheck shell=bash disable=SC2154
# Installs the programs that the lints and tests need. Source common.sh first.

python_tools=$state/python
node_tools=$state/node

install_python_tools() {
  python3 -m venv "$python_tools"
  "$python_tools/bin/pip" install --quiet "$@"
}

install_node_tools() {
  mkdir -p "$node_tools"
  npm install --prefix "$node_tools" --silent --no-audit --no-fund "$@"
}

provide_linters() {
  need_programs c++=build-essential shellcheck=shellcheck python3=python3-venv npm=npm
  once install_python_tools ruff mypy
  once install_node_tools eslint@9 @eslint/js@9 globals typescript@5 @types/node@22
}

provide_basic_tools() {
  need_programs pgrep=procps git=git curl=curl cc=build-essential python3=python3-venv
}

provide_tools() {
  provide_basic_tools
  need_programs chromium=chromium chromedriver=chromium-driver
}

# Harbor needs a newer Python than some systems have as python3.
install_harbor() {
  local python
  for python in python3 python3.{12..14} "$HOME"/.pyenv/versions/3.1[2-9]*/bin/python; do
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; then
      "$python" -m venv "$state/harbor" && "$state/harbor/bin/pip" install --quiet "$1"
      return
    fi
  done
  die "Harbor needs Python 3.12 or later"
}

provide_slow_tools() {
  need_programs sshd=openssh-server ssh=openssh-client docker-registry=docker-registry htpasswd=apache2-utils
  need_programs busybox=busybox-static ld-musl-config=musl
  need_programs go=golang-go
  once install_harbor harbor==0.26.0
  export EVALCTL_TEST_HARBOR_PYTHON=$state/harbor/bin/python
}
