"""A job's tasks, cpus, memory, GPUs and other resources, from Slurm's many ways to ask for them."""

from collections.abc import Callable
from typing import Final

from slotwise.queue.sbatch.options import BAD_OPTION, OptionError, Options, cannot_honour

BAD_GRES: Final = "Invalid generic resource (gres) specification"
_ONE_MACHINE: Final = "a job runs on one machine"


class Resources:
    """What the options of a job or a step ask for. An amount that they leave open is 0."""

    def __init__(self, options: Options) -> None:
        self._options: Final = options
        self.models: Final[set[str]] = set()
        """Of GPUs."""
        self.others: Final[dict[str, int]] = {}
        """Generic resources and licences."""
        self.cpus_per_task = options.number("cpus-per-task")
        self.gpus_per_task = self._gpus_in("gpus-per-task")
        self.gpu_binding: Final = _gpu_binding(options)
        """`none`, `single:TASKS`, `per_task:GPUS`, `map_gpu:PLACE,...` or empty."""
        _check_nodes(options)
        in_all = max(map(self._gpus_in, ("gpus", "gpus-per-node", "gpus-per-socket")))
        self.gpus = max(in_all, self._read_list("gres", 1))
        self.tasks = self._count_tasks()
        self.gpus_per_task = max(self.gpus_per_task, self._read_list("tres-per-task", self.tasks or 1))
        self._read_list("licenses", 1)
        if self.gpus_per_task:
            self.tasks = self.tasks or self.gpus // self.gpus_per_task
            self.gpus = max(self.gpus, self.gpus_per_task * (self.tasks or 1))
        elif per_gpu := options.number("ntasks-per-gpu"):
            self.gpus = self.gpus or -(-self.tasks // per_gpu)
            self.tasks = self.tasks or self.gpus * per_gpu

    def states_gpus(self) -> bool:
        return bool(self.gpus) or not self._options.keys().isdisjoint(("gres", "gpus", "gpus-per-node"))

    def cpus(self, gpus: int) -> int:
        tasks = 1 if "overcommit" in self._options else self.tasks or 1
        for_gpus = self._for_each_gpu("cpus-per-gpu", self._options.number("cpus-per-gpu"), gpus)
        return max(tasks * (self.cpus_per_task or 1), for_gpus, self._options.number("mincpus", 0))

    def memory(self, cpus: int, gpus: int, whole: Callable[[], int]) -> int:
        """In MB. A size of 0 asks for the `whole` machine's."""
        for name, times in (("mem", 1), ("mem-per-cpu", cpus), ("mem-per-gpu", gpus)):
            if (size := self._options.megabytes(name)) is not None:
                return self._for_each_gpu(name, size, times) or whole()
        return 0

    def _count_tasks(self) -> int:
        tasks, most = self._options.number("ntasks"), self._options.number("ntasks-per-node")
        if tasks > most > 0:
            raise cannot_honour(f"--ntasks={tasks} with --ntasks-per-node={most}", _ONE_MACHINE)
        return tasks or most

    def _for_each_gpu(self, name: str, amount: int, gpus: int) -> int:
        if amount and not gpus:
            raise OptionError(f"Requested --{name} but did not request any GPU.\n{BAD_GRES}")
        return amount * gpus

    def _gpus_in(self, name: str) -> int:
        """From `[model:]count,...`."""
        total = 0
        for item in filter(None, self._options.get(name, "").split(",")):
            total += self._take(f"gpu:{item}", name, 1)
        return total

    def _read_list(self, name: str, times: int) -> int:
        """Gives the GPUs in it, and notes the rest."""
        items = self._options.get(name, "").replace("=", ":").split(",")
        return sum(self._take(item, name, times) for item in items if item.lower() not in ("", "none"))

    def _take(self, item: str, option: str, times: int) -> int:
        """Of `name[:model][:count]`."""
        for prefix in ("gres/", "gres:", "license/"):
            item = item.removeprefix(prefix)
        name, *more = item.split(":")
        amount = _count(more[-1]) if more else None
        models = more if amount is None else more[:-1]
        if not name or len(models) > 1 or "" in models:
            raise OptionError("Invalid license specification" if option == "licenses" else BAD_GRES)
        amount = 1 if amount is None else amount
        if name == "gpu":
            self.models.update(models if amount else ())
            return amount
        if name == "cpu" and option == "tres-per-task":
            self.cpus_per_task = amount
        elif amount:
            self.others[name.lower()] = self.others.get(name.lower(), 0) + amount * times
        return 0


def _count(text: str) -> int | None:
    if text.isdecimal() and len(text) < 13:
        return int(text)
    if not text[:1].isdecimal():
        return None
    from slotwise.slurm.syntax import count

    return count(text)


def _gpu_binding(options: Options) -> str:
    name = "tres-bind" if "tres-bind" in options else "gpu-bind"
    text = options.get(name, "")
    binding = text.removeprefix("gres/").removeprefix("gpu:").removeprefix("verbose").removeprefix(",")
    kind, _, listed = binding.partition(":")
    numbers = listed.split(",")
    if binding in ("", "none"):
        return binding
    if all(each.isdecimal() and len(each) < 10 for each in numbers) and (
        kind == "map_gpu" or (kind in ("single", "per_task") and len(numbers) == 1 and int(listed))
    ):
        return binding
    raise cannot_honour(f"--{name}={text}", "it binds GPUs by none, single:N, per_task:N and map_gpu:N,...")


def _check_nodes(options: Options) -> None:
    """A range, or a list of sizes, must allow one node."""
    text = options.get("nodes", "1")
    least = [size.partition("-")[0] for size in text.split(",")]
    if not all(size.isdecimal() and len(size) < 10 for size in least):
        raise OptionError(f'"{text}" is not a valid node count', BAD_OPTION)
    if 1 not in map(int, least):
        raise cannot_honour(f"--nodes={text}", _ONE_MACHINE)
