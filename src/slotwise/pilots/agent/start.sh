# Starts the agent from what the factory has installed at the site. `agent_command` defines `slotwise_fail`.
# Names have a prefix, since the site's `setup` has run in this shell.

# slotwise_choose PARTS WHY PYTHON...: the first Python for which there is a part, or else the first that will do.
slotwise_choose() {
  slotwise_parts=$1 slotwise_why=$2 slotwise_python='' slotwise_part=''
  shift 2
  for slotwise_each; do
    slotwise_tag=$("$slotwise_each" -S -c 'import os, sys
assert sys.version_info >= (3, 11)
print(sys.implementation.cache_tag + sys.abiflags + "-" + os.uname().machine)' 2>/dev/null) || continue
    case " $slotwise_parts " in
      *" $slotwise_tag "*) slotwise_python=$slotwise_each slotwise_part=$slotwise_tag; return ;;
    esac
    [ -n "$slotwise_python" ] || slotwise_python=$slotwise_each slotwise_lacks=$slotwise_tag
  done
  [ -n "$slotwise_python" ] ||
    slotwise_fail python "Python 3.11 or later is needed, and $1 is $("$1" -V 2>&1 | tail -n 1)"
  "$slotwise_python" -P -c 'import distributed, slotwise' 2>/dev/null ||
    slotwise_fail python "this node is $slotwise_lacks, and the site has libraries for $slotwise_parts. $slotwise_why"
}

# slotwise_unpack FOLDER: into it, or where HTCondor has brought the archives if the node cannot see it.
slotwise_unpack() {
  slotwise_folder=$1 slotwise_new=''
  [ -w "$1" ] && [ -f "$1/common.tgz" ] || slotwise_folder=${_CONDOR_SCRATCH_DIR:-$1}
  for slotwise_each in "$slotwise_folder/common" "$slotwise_folder/$slotwise_part"; do
    [ ! -d "$slotwise_each" ] || continue
    slotwise_said=''
    slotwise_new=$(mktemp -d "$slotwise_each.XXXXXX") &&
      slotwise_said=$(tar -xmozf "$slotwise_each.tgz" -C "$slotwise_new" 2>&1) || {
      rm -rf "$slotwise_new"
      slotwise_fail imports "cannot unpack $slotwise_each.tgz: $(echo "$slotwise_said" | sed -n '/./{p;q;}')"
    }
    mv -T "$slotwise_new" "$slotwise_each" 2>/dev/null || rm -rf "$slotwise_new"  # another pilot was first
  done
}

# slotwise_start FOLDER ARGS: no variable is set for it, since tasks would inherit that.
slotwise_start() {
  [ -n "$slotwise_part" ] || exec "$slotwise_python" -P -m slotwise.pilots.agent "$2"
  slotwise_unpack "$1"
  set -- "$slotwise_folder/$slotwise_part" "$slotwise_folder/common" "$2"
  slotwise_path='import runpy, sys; sys.path[:0] = sys.argv[1:3]'
  # A process that has compiled its modules keeps half as much memory again.
  [ -z "$slotwise_new" ] || "$slotwise_python" -P -S -c "$slotwise_path
import slotwise.pilots.agent.pilot, slotwise.pilots.agent.transport_process as process
process.import_comm_alone(); import slotwise.pilots.transport" "$@" 2>/dev/null || true
  exec "$slotwise_python" -P -S -c "$slotwise_path; runpy.run_module('slotwise.pilots.agent', run_name='__main__')" "$@"
}
