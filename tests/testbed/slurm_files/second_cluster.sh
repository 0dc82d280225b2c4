#!/bin/bash
# Starts the cluster `far` beside a running `demo`, with the same database and users.
set -euo pipefail
install -d -o slurm /srv/far
sed -E '/^(NodeName|PartitionName)=/d; s/=demo/=far/; s,/srv/(state|log),/srv/far,' /srv/slurm/slurm.conf > /srv/far/slurm.conf
cat >> /srv/far/slurm.conf <<END
SlurmctldPort=7817
NodeName=f1 NodeHostname=head NodeAddr=127.0.0.1 Port=17101 CPUs=4 RealMemory=8000
PartitionName=remote Nodes=f1 Default=YES MaxTime=02:00:00
END
cp /srv/slurm/cgroup.conf /srv/far
sacctmgr -i add cluster far
sacctmgr -i add account visitors cluster=far
sacctmgr -i add user alice,bob,carol account=visitors cluster=far
export SLURM_CONF=/srv/far/slurm.conf
slurmctld -c -i
until scontrol ping | grep -q UP; do sleep 0.1; done
mkdir -p /srv/spool/f1
slurmd -N f1
until SLURM_CONF=/srv/slurm/slurm.conf sinfo -M far -h -o %T 2> /dev/null | grep -qx idle; do sleep 0.1; done
