# What labs' scripts do. Each case must print the same on a real Slurm and on the queue. run.sh has its helpers.

FOREVER='echo >> ready; exec sleep 1000'

# Scripts and their files

case_default_output() {
  script <<< 'echo out; echo err >&2'
  sbatch job.sh > said; cat said
  id=$(cut -d' ' -f4 said); ended $id; states $id; show slurm-*
}

case_directives_and_flags() {
  script <<'END'
#SBATCH --job-name=from-file --cpus-per-task=2   # a remark
# Another remark
#SBATCH --mem 1G -t 1-2
#SBATCH --comment="two words"
echo $SLURM_JOB_NAME $SLURM_CPUS_PER_TASK $SLURM_MEM_PER_NODE "$@"
#SBATCH --mem=2G
END
  whole -c 3 job.sh one 'two three' --time=5
  sacct -XnP -j $id -o jobname,reqcpus,reqmem,timelimit,comment
}

case_input_variables() {
  script <<< $'#SBATCH -J from-file -t 5\necho $SLURM_JOB_NAME'
  SBATCH_JOB_NAME=from-variable SBATCH_TIMELIMIT=7 whole -t 9 job.sh
  sacct -XnP -j $id -o timelimit,timelimitraw
}

case_script_is_copied() {
  script <<< 'echo first; [[ $0 -ef job.sh ]] || echo a copy'
  id=$(submit -H -o out job.sh)
  script <<< 'echo second'
  scontrol write batch_script $id -
  scontrol release $id; ended $id; show out
}

case_script_from_stdin() {
  whole <<< $'#!/bin/sh\necho $SLURM_JOB_NAME; cat'
}

case_other_interpreter() {
  printf '#!/usr/bin/env perl\n#SBATCH -J pearl\nprint "$ENV{SLURM_JOB_NAME} @ARGV\\n"; exit 2' > job.pl
  whole job.pl a b
}

case_patterns() {
  id=$(submit -J name -o '%x-%j-%u-%%.out' -e '%x.%8j.%t.err' --wrap 'echo out; echo err >&2')
  ended $id; show *.out *.err
}

case_open_modes() {
  echo old | tee out > kept
  whole --wrap 'echo new'
  id=$(submit -o kept --open-mode=append --wrap 'echo new'); ended $id; show kept
}

case_input_file() {
  seq 3 > numbers
  whole -i numbers --wrap tac
}

case_chdir() {
  mkdir work
  id=$(submit -D work -o out --wrap 'pwd; echo $SLURM_SUBMIT_DIR'); ended $id; show work/out
  sacct -XnP -j $id -o workdir
}

case_missing_output_folder() {
  id=$(submit -o logs/out --wrap 'touch ran'); ended $id
  sacct -XnP -j $id -o state; ls . logs
}

case_umask() {
  umask 027
  whole --wrap 'umask'; stat -c %a out
}

# Variables

VARIABLES='env | grep -E "^(SLURM_(JOB_?ID|JOB_(NAME|NODELIST|NUM_NODES|CPUS_PER_NODE|PARTITION|USER|UID|GPUS)'
VARIABLES+='|NODELIST|NNODES|NODEID|NTASKS.*|NPROCS|PROCID|LOCALID|TASKS_PER_NODE|CPUS_(ON_NODE|PER_TASK)|MEM_.*'
VARIABLES+='|SUBMIT_.*|ARRAY_.*|RESTART_COUNT|GPUS.*)|SLURMD_NODENAME)=" | LC_ALL=C sort'

case_variables() { whole --wrap "$VARIABLES"; }
case_variables_of_threads() { whole -c 2 --mem=300M --wrap "$VARIABLES"; }
case_variables_of_tasks() { whole -N 1 --ntasks-per-node=2 -c 2 --mem-per-cpu=50 --wrap "$VARIABLES"; }
case_variables_of_an_array() {
  id=$(submit -a 2-6:2 -o %a.out --wrap "$VARIABLES"); ended $id 3; show 4.out
}

case_export() {
  export KEPT=1 OTHER=2
  for what in NONE ALL,NEW=3 KEPT,NEW=3; do
    ids+=($(submit --export=$what -o $what.out --wrap 'echo ${KEPT-} ${OTHER-} ${NEW-} ${SLURM_JOB_NAME-}'))
  done
  for id in ${ids[@]}; do ended $id; done
  show *
}

case_gpus() {
  whole --gres=gpu:2 --mem=100 --wrap 'echo $CUDA_VISIBLE_DEVICES $SLURM_GPUS_ON_NODE $SLURM_JOB_GPUS'
  sacct -XnP -j $id -o reqtres
  squeue -h -t all -j $id -o %b
}

case_gpus_of_tasks() {
  whole -n 2 --gpus-per-task=1 --wrap 'echo $CUDA_VISIBLE_DEVICES; srun printenv CUDA_VISIBLE_DEVICES | sort'
}

case_no_gpu() { whole --wrap 'echo "${CUDA_VISIBLE_DEVICES:-none}" "${SLURM_JOB_GPUS-none}"'; }

# Arrays

case_array() {
  id=$(submit -a 1-3,7 --wrap 'echo $SLURM_ARRAY_TASK_ID; exit $((SLURM_ARRAY_TASK_ID == 3))')
  ended $id 4; states $id; show slurm-*
  sacct -XnP -j ${id}_3 -o jobid,state
}

case_array_patterns() {
  id=$(submit -a 9-10 -o '%A-%3a.out' --wrap 'echo $SLURM_JOB_ID > $SLURM_ARRAY_TASK_ID.id'); ended $id 2
  ls *.out; sort -u *.id | wc -l
  sacct -XnP -j ${id}_9 -o jobidraw | cmp - 9.id && echo the raw id is its own
}

case_array_at_its_cap() {
  id=$(submit -a 1-9%2 -J sweep -t 90 -o /dev/null --wrap "touch \$SLURM_ARRAY_TASK_ID; $FOREVER")
  await test -e 1 -a -e 2
  await eval 'squeue -h -j $id -o %r | grep -q JobArrayTaskLimit'
  squeue -j $id -S i -o '%.18i %.9P %.8j %.8u %.2t %.9l %.6D %R' | sort -V
  scancel ${id}_[4-5] ${id}_9
  squeue -h -j $id -t PD -o '%i %F %K'
  squeue -hr -j $id -t PD -o %i | sort
  scancel $id
}

case_lists_of_tasks() {
  for tasks in 3 0-20:4 1-7:2 1,3,5-8,20%2; do
    id=$(submit -H -a $tasks --wrap true); squeue -h -j $id -o '%i %t %r'; scancel $id
  done
}

case_cancel_one_task() {
  id=$(submit -a 1-2 -o /dev/null --wrap 'touch $SLURM_ARRAY_TASK_ID; until [ -e go ]; do sleep 0.2; done')
  await test -e 1 -a -e 2
  scancel ${id}_1; accounted ${id}_1.batch CANCELLED; touch go
  ended $id 2; states $id
}

# How jobs end

case_exit_code() {
  whole --wrap 'echo bad >&2; exit 42'
  await is_in $id FAILED; squeue -h -t all -j $id -O statecompact,reason,exit_code
}

case_killed() {
  script <<< 'kill -KILL $$'
  whole job.sh; await is_in $id FAILED; squeue -h -t all -j $id -o %r
}

case_wait() {
  try sbatch --wait -o /dev/null --wrap 'exit 7'
}

case_time_out() {
  id=$(submit -t 10 -o out --wrap "$FOREVER"); await test -e ready
  await scontrol update JobId=$id EndTime=now+3 2> /dev/null  # Slurm refuses a time that has passed
  ended $id; states $id; await is_in $id TIMEOUT; squeue -h -t all -j $id -o '%t %r'
  grep -o 'DUE TO TIME LIMIT' out
}

case_cancel_running() {
  id=$(submit -o out --wrap "$FOREVER"); await test -e ready
  try scancel $id; ended $id; states $id; grep -o 'JOB .* CANCELLED' out
}

case_cancel_pending() {
  id=$(submit -H --wrap true)
  scancel $id; ended $id; sacct -nP -j $id -o jobid,state,exitcode,start,nodelist,alloccpus,elapsed; ls
  try scancel $id
}

case_cancel_by_filter() {
  running=$(submit -J filtered -o /dev/null --wrap "$FOREVER") held=$(submit -J filtered -H --wrap true)
  await test -e ready
  scancel -u $USER -n filtered -t PENDING
  squeue -h -n filtered -o %T
  scancel --me -n filtered; ended $running; states $running,$held
}

# Dependencies

case_after_ok() {
  first=$(submit -H -o /dev/null --wrap 'echo made > data')
  id=$(submit -d afterok:$first -o out --wrap 'cat data')
  await eval 'squeue -h -j $id -o %r | grep -q Dependency'; squeue -h -j $id -o '%t %R %E'
  scontrol release $first; ended $id; show out
}

case_after_a_failure() {
  first=$(submit -H -o /dev/null --wrap false)
  for kind in afterok afternotok afterany; do ids+=($(submit -d $kind:$first -o $kind --wrap 'echo ran')); done
  scontrol release $first
  for id in ${ids[@]}; do ended $id; states $id; done
  ls
}

case_after_an_array() {
  first=$(submit -a 1-3 -o /dev/null --wrap 'echo $SLURM_ARRAY_TASK_ID > part-$SLURM_ARRAY_TASK_ID')
  whole --dependency=afterok:$first --wrap 'cat part-*'
}

case_after_the_start() {
  first=$(submit -H -o /dev/null --wrap "$FOREVER")
  id=$(submit -d after:$first -o out --wrap "squeue -h -j $first -o %T")
  scontrol release $first; ended $id; show out; scancel $first
}

case_singleton() {
  for turn in 1 2 3; do
    id=$(submit -J alone -d singleton -o /dev/null --wrap "echo in $turn >> log; sleep 0.3; echo out $turn >> log")
  done
  ended $id; show log
}

case_begin() {
  id=$(submit --begin=2099-01-02T03:04:05 -o out --wrap 'echo ran')
  squeue -h -j $id -o '%t %r %S'
  scontrol update JobId=$id StartTime=now; ended $id; show out
}

case_job_submits_a_job() {
  script <<< 'if (($1)); then sbatch --parsable -o second job.sh 0 > next; else echo $SLURM_JOB_NAME; fi'
  whole job.sh 1; ended $(< next); show second
}

# Signals and requeueing

TRAPS='trap "echo got USR1; exit 0" USR1; sleep 1000 & echo >> ready'

case_signal_before_the_limit() {
  script <<< "$TRAPS"'; scontrol update JobId=$SLURM_JOB_ID TimeLimit=5; wait'
  whole -t 60 --signal=B:USR1@300 job.sh
}

case_signal_to_the_script() {
  script <<< "$TRAPS; wait"
  id=$(submit -o out job.sh); await test -e ready
  scancel --batch --signal=USR1 $id; ended $id; states $id; show out
}

case_signal_to_all() {
  script child.sh <<< 'trap "echo child; exit" USR1; echo >> ready; while :; do sleep 0.2 & wait; done'
  script <<< 'trap "got=script" USR1; bash child.sh & wait $!; wait $!; until [[ $got ]]; do :; done; echo $got'
  id=$(submit -o out job.sh); await test -e ready
  scancel --full -s USR1 $id; ended $id; states $id; grep -xE 'child|script' out | uniq
}

case_signal_to_steps() {
  script step.sh <<< 'trap "echo got USR1; exit 0" USR1; echo >> ready; while :; do sleep 0.2 & wait; done'
  script <<< 'trap "echo not for the script" USR1; srun bash step.sh; echo step $?'
  id=$(submit -o out job.sh); await test -e ready
  scancel -s USR1 $id; ended $id; states $id; grep -E '^(got|step|not)' out
}

# Slurm makes a requeued job wait for two minutes, and refuses to start it in the second in which it ended.
hasten() { sleep 2; scontrol update JobId=$1 StartTime=now &> /dev/null; }

case_requeue() {
  script <<'END'
echo run ${SLURM_RESTART_COUNT-none} >> log
((SLURM_RESTART_COUNT)) && exit
scontrol requeue $SLURM_JOB_ID & exec sleep 1000
END
  id=$(submit -o /dev/null job.sh)
  accounted $id.batch CANCELLED; await eval 'hasten $id; grep -q "run 1" log'
  ended $id 2; show log; states $id; sacct -DXnP -j $id -o state,restarts
}

case_requeue_and_hold() {
  id=$(submit -o out --open-mode=append --wrap 'echo run; [ -e ready ] || { '"$FOREVER; }"); await test -e ready
  scontrol requeuehold $id; await is_in $id PENDING
  squeue -h -j $id -O statecompact,prioritylong,restartcnt
  hasten $id; scontrol release $id; ended $id 2; grep -c '^run' out
}

case_no_requeue() {
  id=$(submit --no-requeue -o /dev/null --wrap "$FOREVER"); await test -e ready
  try scontrol requeue $id; scancel $id
}

# Steps

case_step() {
  script <<'END'
srun sh -c 'echo $SLURM_STEP_ID $SLURM_PROCID; exit 3' 2> /dev/null
echo $?
srun printenv SLURM_STEP_ID
END
  whole job.sh
}

case_step_of_tasks() { whole -n 3 --wrap 'srun -l sh -c "echo \$SLURM_PROCID of \$SLURM_NTASKS" | sort'; }
case_step_reads_stdin() { whole --wrap 'echo hello | srun tr a-z A-Z'; }
case_step_files() {
  whole -n 2 --wrap 'srun --unbuffered -o step-%j-%t.out printenv SLURM_LOCALID'; show step-*
}

case_srun_alone() {
  try srun -Q -c 2 sh -c 'echo $SLURM_CPUS_PER_TASK; cat; exit 4' <<< piped 2> /dev/null
}

case_steps_side_by_side() {
  script <<'END'
for own in a b; do
  srun -n 1 --exact bash -c "touch $own; until [[ -e a && -e b ]]; do sleep 0.2; done; echo both ran" &
done
wait
END
  whole -n 2 job.sh
}

case_step_variables() {
  script <<'END'
mkdir work
srun -n 1 -D work --export=ALL,NEW=1 env | LC_ALL=C sort |
  grep -E '^(NEW|SLURM_(NTASKS|NPROCS|PROCID|LOCALID|NODEID|STEP_?ID|STEP_(NUM_.*|NODELIST)|CPUS_PER_TASK))='
srun -n 1 -D work pwd -P
END
  whole -n 2 -c 2 job.sh
}

case_step_fails_the_script() {
  script <<< $'set -e\nsrun -n 2 sh -c "exit \\$((SLURM_PROCID + 4))" 2> /dev/null\necho not reached'
  whole -n 2 job.sh
}

case_step_keeps_the_log() { whole --wrap 'echo log; srun sh -c "echo warning > /dev/stderr"; echo after'; }
case_step_sees_changed_variables() {
  script <<< 'echo $A; A=/scratch/$A; srun printenv A; srun --export=ALL,A=flag printenv A'
  A=own whole --export=ALL,A=d job.sh
  A=own whole --export=A=d,ALL job.sh
}
case_steps_fill_the_cpus() {
  whole -c 4 --wrap 'for c in "" -c1 -c2 -c3; do srun $c echo task | wc -l; done'
  whole -c 2 --mincpus 4 --wrap 'srun echo task | wc -l'
}
case_gpu_binding() {
  script <<'END'
echo $SLURM_TRES_BIND
for bind in "" "$@"; do srun -l $bind printenv CUDA_VISIBLE_DEVICES | sort | xargs; done
END
  whole -n 2 --gres=gpu:2 --gpu-bind=single:1 job.sh --gpu-bind={none,single:2,per_task:1,map_gpu:1\,0}
  whole -n 2 --gpus-per-task=1 --gpu-bind=none job.sh --tres-bind=gres/gpu:per_task:1
}
case_command_without_arguments() {
  script <<< 'squeue -h -j $SLURM_JOB_ID -o %o; scontrol show job $SLURM_JOB_ID | grep Command='
  whole job.sh a b
}
case_step_too_large() { whole --wrap 'srun -n 1 -c 4 true 2> /dev/null; echo $?'; }

# Queries

case_squeue_formats() {
  id=$(submit -H -J a-rather-long-name -A physics -c 2 --mem=1536 -t 2-3 --comment=note --wrap true)
  squeue -j $id; squeue -l -j $id | tail -n +2; squeue --start -j $id
  squeue -j $id -o 'a %i|%10j|%.4j|%a %C %c %D %k %l %L %m %M %N %q %Q %S %T %Z'
  squeue -j $id -O 'JobID:8|,Name:.6 ,StateCompact,NumTasks:6,tres-alloc:'
  SQUEUE_FORMAT='%i %t' squeue -h --me -n a-rather-long-name
  scancel $id
}

case_sacct_formats() {
  id=$(submit -J a-rather-long-name -A physics -c 2 --mem=1536 -t 90 -o /dev/null --wrap true); ended $id
  sacct -j $id; sacct -bp -j $id; sacct -XP --delimiter=, -j $id -o jobid,user,nodelist,ncpus,nnodes,qos
  sacct -j $id -o 'jobid%-14,jobn%5,stat,timelimit,reqmem,reqtres%40,ntasks'
  for units in --units=K --units=G --noconvert; do sacct -XnP -j $id -o reqmem $units; done
  SLURM_TIME_FORMAT=%C sacct -XnP --name a-rather-long-name -s CD -S now-1hour -E now -o jobid,submit,end
}

case_show_job() {
  script <<< true
  id=$(submit -H -A physics -n 2 -c 2 --mem=1G -t 30 -e err-%j job.sh)
  scontrol show job $id | grep -vE 'SubmitTime|LastSchedEval|SuspendTime|AllocNode|NumNodes|^ *$'
  scancel $id
}

case_update() {
  id=$(submit -H -t 60 --mem=100 -o out --wrap 'echo $SLURM_JOB_NAME $SLURM_CPUS_ON_NODE')
  try scontrol update JobId=$id TimeLimit=0:30:00 JobName=renamed MinMemoryNode=200 Comment=later
  squeue -h -j $id -o '%j %l %m %k'
  scontrol release $id; ended $id; show out
  await is_in $id COMPLETED; try scontrol update JobId=$id TimeLimit=1; try scontrol hold $id
}

case_sinfo() {
  sinfo -o '%P %a %l %D %c %m %G %z'; sinfo -h -N -O partitionname,nodes,cpus,gres; sinfo -p none; sinfo -R
  for flag in '' -s; do sinfo $flag | head -1; done
}

case_host_lists() {
  scontrol show hostnames 'n[08-10],x1'; scontrol show hostlist a1,a2,a3,b,a05,a06
  whole --wrap 'scontrol show hostnames'
}

case_unknown_ids() {
  try squeue -j 99; try squeue -h -j 98,99; try sacct -n -j 99; try scancel 99; try scancel -s USR1 99
  try scontrol show job 99; try scontrol requeue 99; try scontrol release 99
}

case_bad_queries() {
  try squeue -j x; try squeue -t foo |& grep .; try sacct -o foo; try sacct -s foo; try sacct -S foo; try scancel
  try scancel -s FOO 1; try scontrol foo; try scontrol update job=1 foo=1
}

case_bad_submissions() {
  echo 'echo no first line' > bare.sh; printf '#!/bin/sh\r\ntrue\r\n' > dos.sh; touch empty.sh
  for words in bare.sh dos.sh empty.sh missing.sh '-t soon --wrap true' '--foo --wrap true' '-d afterok:99 --wrap true' \
    '-c 999 --wrap true' '--mem=999G --wrap true' '-a 5-1 --wrap true'; do
    sbatch $words 2> said; echo "$words: exit $?"
  done
}
