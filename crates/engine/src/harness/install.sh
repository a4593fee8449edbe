# shellcheck shell=sh disable=SC2034
# Runs before every install script, in the agent's folder.
set -eu

os=$(uname -s | tr '[:upper:]' '[:lower:]')
case $(uname -m) in
  x86_64 | amd64) arch=x64 ;;
  aarch64 | arm64) arch=arm64 ;;
  *) arch=$(uname -m) ;;
esac

# Caches stay out of the image.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export npm_config_cache="$work/npm" npm_config_audit=false npm_config_fund=false PIP_NO_CACHE_DIR=1

# unpack PACKAGE: puts the files of one npm package here, without its dependencies.
unpack() {
  archive=$(cd "$work" && npm pack --loglevel=error "$1")
  tar -xzf "$work/$archive" --strip-components=1 --no-same-owner
}

# add_node: copies Node here, for images that have none or an old one.
add_node() {
  cp "$(node -p process.execPath)" ./node
}
