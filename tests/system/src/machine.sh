#!/usr/bin/env bash
# The first process of one machine, in namespaces of its own: containerd and a kubelet.
# Takes the machine's directory, the assets, the images that it has, its address, and the
# kubelet's flags.
set -euo pipefail
home=$1 assets=$2 images=$3 ip=$4
shift 4
cd "$home"
PATH=$assets/bin:$PATH

# Only the machine's directory can be written to, so no sysctl or cgroup of the host can change.
mkdir lib log sysctl
mount --bind "$home" "$home"
cd "$home"
mount --bind lib /var/lib
mount --bind log /var/log
mount --types tmpfs tmpfs /run
mount --bind os-release /etc/os-release
printf '%s\n' '10.96.0.2 talos.default' '10.5.0.1 registry.example.com' >hosts # in place of DNS
mount --bind hosts /etc/hosts
mount --bind /dev/null /dev/kmsg
mount --bind /proc/sys /proc/sys
for path in / /proc/sys $(findmnt --submounts --list --noheadings --output TARGET /sys); do
  mount --options remount,bind,ro "$path"
done
# With protectKernelDefaults, the kubelet insists on these values and never writes them.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp --tmpdir=sysctl)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --make-rshared /

# In this mode, runc does without the cgroups that it cannot make.
printf '#!/bin/sh\nexec runc --rootless=true "$@"\n' >runc-rootless
chmod +x runc-rootless
export SSL_CERT_FILE=$home/ca.crt
containerd --config containerd.toml >containerd.log 2>&1 &
runtime=$!
until [[ -S /run/containerd/containerd.sock ]]; do sleep 0.05; done
export CONTAINERD_NAMESPACE=k8s.io
ctr images import "$assets/pause.tar"
for image in $images; do ctr images pull "$image" >/dev/null; done

mkfifo commands
while true; do
  # Like Talos, this starts a kubelet again if it crashes. The two get a process group of their own.
  setsid bash -c 'until "$@"; do sleep 1; done' - \
    kubelet --config kubelet.json --kubeconfig kubeconfig --node-ip="$ip" "$@" &
  kubelet=$!
  read -r command ip <commands
  [[ $command == restart-kubelet ]] || break
  kill -s KILL -- "-$kubelet"
  wait "$kubelet" || true
  rm -r /var/lib/kubelet/pki
done
kill -s KILL "$runtime"
wait
