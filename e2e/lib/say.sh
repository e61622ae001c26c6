# shellcheck shell=bash
# Progress, failure and waiting for the scripts of this folder. Standard output stays free for results.

say() { echo "==> $*" >&2; }

die() {
  echo "error: $*" >&2
  exit 1
}

# SLOWDOWN multiplies the patience, for an emulated machine.
await() { # seconds, what is awaited, command...
  local deadline=$((SECONDS + $1 * ${SLOWDOWN:-1})) what=$2
  shift 2
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "gave up waiting for $what"
    sleep 0.2
  done
}
