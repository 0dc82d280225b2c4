#!/bin/bash
# run.sh [CASE...]: runs the cases all at once, each in a folder of its name, and leaves what it printed in NAME.txt.
source "$(dirname "$0")/cases.sh"
top=$PWD

# A hundred cases that each started `sleep` would take the machine.
mkfifo .silent && exec 9<> .silent
pause() { ! read -rt "$1" -u 9; }

# Until the command succeeds.
await() {
  until "$@"; do
    ((SECONDS < 600)) || { echo "gave up waiting for $*"; exit; }
    pause 0.3
  done
}

submit() { sbatch --parsable "$@"; }

# A script from stdin, for bash.
script() { { echo '#!/bin/bash'; cat; } > "${1:-job.sh}"; }

# Runs a command, and prints its exit code too.
try() { "$@"; echo "exit $?"; }

# Slurm complains, if it is slow enough, that the process which it has signalled is gone, or that a step
# had to wait for the last one to be cleared away.
SLOW='_handle_signal_container|srun: Step created for|step creation (temporarily|still) disabled'
show() { for file in "$@"; do echo "== $file"; grep -Ev "$SLOW" "$file"; done; }

# ended ID [RECORDS]: until so many of the job's records are in the accounts, and they and their steps are final.
ended() { await eval "[[ \$(< '$top/.ended') =~ $1:([0-9]+) ]] && ((BASH_REMATCH[1] >= ${2:-1}))"; }
accounted() { await eval "[[ \$(< '$top/.accounts') == *'$1|$2'* ]]"; }

# The states and exit codes of jobs and their scripts. The queue has no record of srun's steps.
states() { sacct -nP -o jobid,state,exitcode -j "$@" | grep -v '^[0-9_]*\.[0-9]' | sort -V; }

# Submits a job, and tells how it ended and what it printed.
whole() {
  id=$(submit -o out "$@") && ended "$id" && states "$id" && show out
}

is_in() { [[ $(squeue -h -t all -j "$1" -o %T) == "$2" ]] || ! pause 0.5; }

# One process asks for all, since each question costs a start of Python.
follow_accounts() {
  until [[ -e .over ]]; do
    sacct -DnP -j "$(seq -s, 700001 700250)" -o jobid,state > .next && mv .next .accounts
    awk -F'|' '{ job = substr($1, 1, 6); records[job] += !index($1, "."); open[job] += $2 ~ /PENDING|RUNNING/ }
      END { for (job in records) if (!open[job]) print job ":" records[job] }' .accounts > .next && mv .next .ended
    pause 0.7
  done
}

touch .accounts .ended
follow_accounts &
running=()
# Slurm looks at time limits only every 30 s, and its `sbatch --wait` asks ever more seldom, so these go first.
for name in ${*:-time_out signal_before_the_limit wait $(compgen -A function case_ | cut -c6-)}; do
  mkdir "$name" 2> /dev/null || continue
  pause 0.15
  (cd "$name" && "case_$name") &> "$name.txt" < /dev/null &
  running+=($!)
done
wait "${running[@]}"
touch .over
wait
