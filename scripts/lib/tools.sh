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
  need_programs shellcheck=shellcheck python3=python3-venv npm=npm
  once install_python_tools ruff mypy
  once install_node_tools eslint@9 @eslint/js@9 globals typescript@5 @types/node@22
}

provide_tools() {
  need_programs git=git curl=curl cc=build-essential python3=python3-venv chromium=chromium chromedriver=chromium-driver
}

provide_slow_tools() {
  need_programs go=golang-go
}
