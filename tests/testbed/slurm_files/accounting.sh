#!/bin/bash
# Starts MariaDB and slurmdbd inside a sandbox, and gives sacctmgr each line of /srv/slurm/accounts.
set -euo pipefail
install -d -o slurm /run/mysqld /run/mariadbd /run/db
export TMPDIR=/run/mysqld  # sandboxes share /tmp, and have the same process ids
server=(--no-defaults --user=slurm --datadir=/run/db --innodb-use-native-aio=0 --innodb-log-file-size=8M)
mariadb-install-db "${server[@]}" --skip-test-db > /srv/log/mariadb.log
mariadbd "${server[@]}" --bind-address=127.0.0.1 --skip-grant-tables &>> /srv/log/mariadb.log < /dev/null &
until mariadb --no-defaults -h 127.0.0.1 -e 'select 1' &> /dev/null; do sleep 0.1; done
chown slurm: /etc/slurm/slurmdbd.conf
chmod 600 /etc/slurm/slurmdbd.conf
LD_LIBRARY_PATH=/srv/slurm slurmdbd
until sacctmgr -n list cluster &> /dev/null; do sleep 0.1; done
sacctmgr -i add cluster demo
xargs -r -L 1 sacctmgr -i < /srv/slurm/accounts
