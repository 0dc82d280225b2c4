#!/bin/bash
# sandbox.sh FOLDER ROOT HOSTNAME: the first process of a sandbox. It ends with its input, and all else with it.
set -euo pipefail
folder=$1 root=${2%/}
ip link set lo up
ip addr add 127.0.0.2/8 dev lo  # getaddrinfo's AI_ADDRCONFIG does not count 127.0.0.1
hostname "$3"
touch -a "$root/etc/hosts"
for file in hosts passwd group; do mount --bind "$folder/etc/$file" "$root/etc/$file"; done
mount --bind "$folder" "$root/srv"
mount -t tmpfs -o mode=755 tmpfs "$root/run"
mount -t proc proc "$root/proc"
if [ -n "$root" ]; then
  mount --bind "$folder/etc/hosts" /etc/hosts
  mount --rbind /dev "$root/dev"
  mount -t sysfs -o ro sysfs "$root/sys"
fi
# While it waits for `cat`, the shell reaps the orphans of daemons.
exec chroot "$root/" bash -c 'echo ready; cat; exit'
