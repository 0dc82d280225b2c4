"""The task of an `Executor`: calls a function, and writes what came of it into the job's folder.

Usage: python -P call.pyc TOKEN, where that compiled copy lies in the user's folder of the queue. So a job
that waits through an upgrade still has the program that fits its file.

A Python starts for each task, so this imports little but what that has loaded anyway.

A file of calls has the caller's `sys.path` and `sys.argv`, the function, and each task's list of arguments.
It ends with the offsets of those lists, the first task's last.
"""

import _signal  # type: ignore[import-not-found]
import faulthandler
import gc
import marshal
import os
import sys

if "functools" in sys.modules:
    import _pickle
else:  # which `_pickle` imports for `partial` alone, at a sixth of a short task's cost
    sys.modules["functools"] = __import__("_functools")
    import _pickle

    del sys.modules["functools"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CellType, CodeType, FunctionType
    from typing import Any, BinaryIO

PROTOCOL = 5
"""It writes large buffers straight to the file."""
OFFSET_SIZE = 8
CALLS = "calls"
INCOMING = "incoming"
"""The folder of the files of calls whose jobs have no id yet."""


def result_name(task: int) -> str:
    return f"{task}.result"


def error_name(task: int, attempt: int) -> str:
    return f"{task}.{attempt}.error"


def move_to_job(root: str, token: str, job: int) -> str:
    """Gives the job's folder. Both submitter and task do this, since the first may die before it can."""
    folder = f"{root}/{job}"
    try:
        os.mkdir(folder, 0o700)
    except FileExistsError:
        pass
    try:
        os.rename(f"{root}/{INCOMING}/{token}", f"{folder}/{CALLS}")
    except FileNotFoundError:
        pass
    return folder


def write_whole(path: str, write: "Callable[[BinaryIO], object]") -> None:
    """The file is private, and appears under its name only once it is on disk."""
    part = f"{path}.{os.urandom(4).hex()}.part"
    try:
        with open(os.open(part, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        os.rename(part, path)
    except BaseException:
        if os.path.exists(part):
            os.unlink(part)
        raise


def dump_by_value(value: object, file: "BinaryIO") -> None:
    """With the functions and classes that cannot be imported."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, each: object) -> object:
            if isinstance(each, _Code):  # cloudpickle would drop the file's name, which tracebacks show
                return marshal.loads, (marshal.dumps(each),)
            return super().reducer_override(each)

    Pickler(file, PROTOCOL).dump(value)


def main() -> None:
    gc.freeze()
    root, token = os.path.dirname(sys.argv[0]), sys.argv[1]
    job, task, attempt = (int(os.environ[f"SLOTWISE_{name}"]) for name in ("JOB_ID", "TASK_ID", "ATTEMPT"))
    try:
        folder = move_to_job(root, token, job)
        file = open(f"{folder}/{CALLS}", "rb")
    except OSError as error:
        host = os.uname().nodename
        sys.exit(f"The function and its arguments are not in {root}/{job} on {host}: {error.strerror}.")
    _prepare_for_a_sudden_end()
    _new_main()
    pid, stage = os.getpid(), "could not load its function or arguments"
    try:
        with file:
            sys.path[:], sys.argv[:] = _pickle.load(file)
            function = _Unpickler(file).load()
            file.seek(-OFFSET_SIZE * (task + 1), os.SEEK_END)
            file.seek(int.from_bytes(file.read(OFFSET_SIZE)))
            calls = _Unpickler(file).load()
        stage, results = "", []
        for arguments, keywords in calls:
            results.append(function(*arguments, **keywords))
        stage = "could not save its result"
        if os.getpid() == pid:  # and not a child that the function forked
            write_whole(f"{folder}/{result_name(task)}", lambda file: _dump(results, file))
    except BaseException as error:
        if os.getpid() != pid:
            raise
        _report(error, stage, f"{folder}/{error_name(task, attempt)}")
        sys.exit(1)


def _prepare_for_a_sudden_end() -> None:
    """A crash or a time-out shows where the function was, after all that it had printed."""

    def keep_child_quiet() -> None:  # a pool ends its workers with TERM
        if _signal.getsignal(_signal.SIGTERM) == _signal.SIG_DFL:
            faulthandler.unregister(_signal.SIGTERM)

    faulthandler.enable()
    faulthandler.register(_signal.SIGTERM, chain=True)
    os.register_at_fork(after_in_child=keep_child_quiet)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]


def _new_main() -> None:
    sys.modules["__main__"] = type(sys)("__main__")


def _dump(value: object, file: "BinaryIO") -> None:
    _new_main()  # whoever loads the result may have another, so nothing may be named by it
    if "cloudpickle" not in sys.modules:
        try:
            return _pickle.dump(value, file, PROTOCOL)
        except (_pickle.PicklingError, AttributeError, TypeError):
            file.truncate(file.seek(0))
    return dump_by_value(value, file)


def _report(error: BaseException, stage: str, path: str) -> None:
    """The file has texts that can always be loaded, and then the exception, if that can be pickled."""
    import traceback

    frames = error.__traceback__.tb_next if error.__traceback__ else None
    text = "".join(traceback.format_exception(type(error), error, frames))
    summary = traceback.format_exception_only(error)[0 if not isinstance(error, SyntaxError) else -1].strip()

    def write(file: "BinaryIO") -> None:
        _pickle.dump((stage, summary, text), file)
        end = file.tell()
        try:
            dump_by_value(error, file)
        except Exception:
            file.truncate(end)

    try:
        write_whole(path, write)
    finally:
        print(text, end="", file=sys.__stderr__)


# What cloudpickle calls to rebuild a function. To import it would treble the cost of a short task.

_Function: "type[FunctionType]" = type(main)  # type: ignore[assignment]
_Code: "type[CodeType]" = type(main.__code__)


def _make_function(code: "CodeType", names: "dict[str, Any]", *rest: "Any") -> "FunctionType":
    names["__builtins__"] = __builtins__
    return _Function(code, names, *rest)


def _make_cell(*contents: object) -> "CellType":
    cell: CellType = type((lambda: contents).__closure__[0])(*contents)  # type: ignore[index]
    return cell


def _set_function_state(function: "FunctionType", state: "tuple[dict[str, Any], dict[str, Any]]") -> None:
    attributes, slots = state
    vars(function).update(attributes)
    del slots["_cloudpickle_submodules"]  # to load them has imported them
    function.__globals__.update(used := slots.pop("__globals__"))
    for cell, loaded in zip(function.__closure__ or (), slots.pop("__closure__") or (), strict=True):
        if loaded != _make_cell():
            cell.cell_contents = loaded.cell_contents
    for name, value in slots.items():
        setattr(function, name, value)
    if function.__module__ == "__main__":  # a pool that the function forks finds its helpers by name
        vars(sys.modules["__main__"]).update(used)


def _import(name: str) -> object:
    __import__(name)
    return sys.modules[name]


_STAND_INS = {
    "_make_function": _make_function,
    "_make_cell": _make_cell,
    "_make_empty_cell": _make_cell,
    "_function_setstate": _set_function_state,
    "subimport": _import,
}


class _Unpickler(_pickle.Unpickler):
    def find_class(self, module: str, name: str) -> "Any":
        if module == "cloudpickle.cloudpickle" and name in _STAND_INS:
            return _STAND_INS[name]
        return super().find_class(module, name)


if __name__ == "__main__":
    main()
