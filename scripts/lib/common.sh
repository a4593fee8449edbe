# shellcheck shell=bash
# What the test scripts share. Source it from the repository's root.

# Tools and the private engine's data live here, and are reused by later runs. Deleting it is safe.
state=${EVALCTL_TEST_STATE:-${XDG_CACHE_HOME:-$HOME/.cache}/evalctl-tests}
mkdir -p "$state"

step() { printf '\n==> %s (at %d s)\n' "$*" "$SECONDS" >&2; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo --preserve-env "$@"; fi
}

# Takes PROGRAM=PACKAGE pairs, and installs the Debian package of each program that is not on PATH.
need_programs() {
  local pair missing=()
  for pair in "$@"; do
    PATH=$PATH:/usr/sbin command -v "${pair%%=*}" >/dev/null || missing+=("${pair#*=}")
  done
  ((${#missing[@]})) || return 0
  command -v apt-get >/dev/null || die "install these first: ${missing[*]}"
  step "Installing ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Runs a command unless it has already succeeded with these same arguments.
once() {
  local stamp
  stamp=$state/done-$(printf '%s\0' "$@" | cksum | cut -d' ' -f1)
  [[ -e $stamp ]] || { "$@" && touch "$stamp"; }
}
