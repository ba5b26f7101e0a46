# What the scripts in this folder and .ci/run share.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=${XDG_CACHE_HOME:-$HOME/.cache}/talos-reconciler/tools
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$root/Cargo.toml")

fail() {
  echo "error: $*" >&2
  exit 2
}

# Runs the command after $1, which installs into $tools/$1, unless that has been done. Then puts the
# installed programs on PATH.
install_once() {
  local prefix=$tools/$1
  shift
  if [[ ! -e $prefix/.complete ]]; then
    command -v "$1" >/dev/null || fail "$1 is needed to install ${prefix##*/}, and is not on PATH"
    mkdir -p "$tools"
    (
      flock 9
      [[ ! -e $prefix/.complete ]] || exit 0
      echo "installing ${prefix##*/} in $tools" >&2
      rm -rf "$prefix" # what an interrupted run left
      "$@" "$prefix" >&2 && touch "$prefix/.complete"
    ) 9>"$tools/lock"
  fi
  PATH=$prefix/bin:$PATH
}

# Takes conda-forge packages, each as NAME=VERSION.
provide() {
  local package
  for package; do
    install_once "${package/=/-}" \
      micromamba create --yes --quiet --override-channels --channel conda-forge "$package" --prefix
  done
}

provide_for_publishing() {
  provide cosign=3.0 crane=0.21 kubernetes-helm=4.2 oras=1.2 syft=1.44 zstd=1.5
}

# Makes the directory $work, and an empty registry on loopback at $staging. Both end with the script.
# crane edits an image only in a registry.
start_staging() {
  work=$(mktemp -d)
  crane registry serve --address 127.0.0.1:0 2>"$work/registry.log" &
  # shellcheck disable=SC2064 # $! is that of now.
  trap "kill $!; rm -rf '$work'" EXIT
  local port=''
  until [[ -n $port ]]; do
    sleep 0.1
    kill -0 $! || fail "crane could not start a registry: $(<"$work/registry.log")"
    port=$(sed -n 's/.*serving on port //p' "$work/registry.log")
  done
  staging=127.0.0.1:$port
}

# Shows what a command has logged only if it fails.
quietly() {
  "$@" 2>"$work/log" || { cat "$work/log" >&2 && return 1; }
}

# Takes the image's one layer, its architecture, and `crane mutate`'s flags for where it goes.
make_image() {
  local layer=$1 arch=$2
  shift 2
  quietly crane append --oci-empty-base --new_layer "$layer" --new_tag "$staging/layer" >/dev/null
  quietly crane mutate "$staging/layer" --set-platform "linux/$arch" \
    --user 65532:65532 --entrypoint /talos-reconciler --cmd serve \
    --label "org.opencontainers.image.version=$version" \
    --label org.opencontainers.image.licenses=MIT "$@" >/dev/null
}

# Takes a chart and `helm template`'s flags, and prints manifests that need no Helm.
plain_manifests() {
  helm template talos-reconciler "$@" --namespace kube-system --no-hooks |
    sed -e '/^# Source: /d' -e '/managed-by: Helm$/d' -e '/^$/d'
}
