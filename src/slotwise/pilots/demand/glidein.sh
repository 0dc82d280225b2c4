# Runs a startd with $settings in a folder of its own, until it is idle or its time is up.
PATH=$PATH:/usr/sbin
master=$(command -v condor_master) || {
  echo "condor_master is not on the PATH: install HTCondor at the site, or add it in the site's setup" >&2
  exit 127
}
sbin=$(dirname "$(readlink -f "$master")")
release=$(dirname "$sbin")
libexec=$release/libexec
[ -d "$libexec/condor" ] && libexec=$libexec/condor

folder=$(mktemp -d "${_CONDOR_SCRATCH_DIR:-${TMPDIR:-/tmp}}/glidein.XXXXXX") || exit
trap 'rm -rf "$folder"' EXIT
(
  cd "$folder" && umask 077 && mkdir log spool execute lock run tokens passwords || exit
  [ ! -f "$SLOTWISE_SECRETS/pool-token" ] || cat "$SLOTWISE_SECRETS/pool-token" > tokens/pool
  [ ! -f "$SLOTWISE_SECRETS/pool-password" ] || cat "$SLOTWISE_SECRETS/pool-password" > passwords/POOL
) || exit
cat > "$folder/config" <<END || exit
RELEASE_DIR = $release
SBIN = $sbin
LIBEXEC = $libexec
LOCAL_DIR = $folder
LOG = $folder/log
SPOOL = $folder/spool
EXECUTE = $folder/execute
LOCK = $folder/lock
RUN = $folder/run
LOCAL_CONFIG_FILE =
LOCAL_CONFIG_DIR =
DAEMON_LIST = MASTER STARTD
MASTER_NAME = $SLOTWISE_TAG
STARTD_NAME = $SLOTWISE_TAG
SlotwiseGlidein = "$SLOTWISE_TAG"
SlotwiseEnd = $SLOTWISE_END
FILESYSTEM_DOMAIN = $SLOTWISE_TAG
USE_SHARED_PORT = false
BASE_CGROUP =
MOUNT_UNDER_SCRATCH =
RUNBENCHMARKS = false
PREEN =
MAIL = /bin/true
CONDOR_DEVELOPERS = NONE
CONDOR_DEVELOPERS_COLLECTOR = NONE
$settings
END

# Variables of a surrounding HTCondor job would override all that.
for name in $(env | sed -n 's/^\(_\{0,1\}[Cc][Oo][Nn][Dd][Oo][Rr]_[A-Za-z0-9_]*\)=.*/\1/p'); do unset "$name"; done
CONDOR_CONFIG=$folder/config "$master" -f &
pid=$!
trap 'kill -QUIT "$pid"; wait "$pid"; exit 143' HUP INT TERM
wait "$pid"
status=$?
grep -hiE '\berror|failed to (authenticate|connect|start|send)|denied' "$folder/log/MasterLog" "$folder/log/StartLog" | tail -n 10 >&2
# The master answers 99 when it follows a startd that has left.
[ "$status" = 99 ] || exit "$status"
