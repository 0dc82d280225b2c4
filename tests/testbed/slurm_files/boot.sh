#!/bin/bash
# Starts munge and Slurm's daemons inside a sandbox.
set -euo pipefail
mount --bind /srv/slurm /etc/slurm
install -d -o slurm /srv/state /srv/log
mknod /run/fakegpu0 c 1 3
mknod /run/fakegpu1 c 1 5
case $(slurmd -V) in *" 22."*) plugin=cgroup/v1 ;; *) plugin=disabled ;; esac
echo "CgroupPlugin=$plugin" > /etc/slurm/cgroup.conf
mkdir /run/munge
mungekey --create --keyfile /run/munge/key
munged --force --key-file=/run/munge/key --log-file=/run/munge/log --seed-file=/run/munge/seed
if [ -e /srv/slurm/accounts ]; then bash /srv/slurm/accounting.sh; fi
slurmctld -c -i
until scontrol ping | grep -q UP; do sleep 0.1; done
for node in "$@"; do
  mkdir -p "/srv/spool/$node"
  ${ON_THE_NODES:-} slurmd -N "$node"
done
