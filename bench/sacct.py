"""Reading a million rows of sacct, in the recommended export and with text times and job names."""

from bench.measure import report, time_calls

ROWS = 1_000_000
START = 1_700_000_000


def sacct(scratch):
    import slotwise

    paths = write_exports(scratch)
    seconds = time_calls(*(lambda path=path: slotwise.read(path) for path in paths.values()), rounds=3)
    for (name, path), each in zip(paths.items(), seconds, strict=True):
        size = f"{path.stat().st_size >> 20} MB"
        report(f"read a million rows of sacct: {name}", each, "s", size, at_most=3)


def write_exports(folder, count=ROWS):
    import polars as pl

    rows = _rows(count)
    times = pl.from_epoch(pl.col("Submit", "Eligible", "Start", "End"), "s").dt.strftime("%Y-%m-%dT%H:%M:%S")
    name = (
        pl.when(pl.int_range(count) % 1000 == 0).then(pl.lit("a|b\nc")).otherwise(pl.format("run{}", "Start"))
    )
    exports = {
        "as recommended": rows,
        "text times, names with pipes": rows.select(
            "JobID", name.alias("JobName"), pl.exclude("JobID")
        ).with_columns(times),
    }
    paths = {name: folder / f"sacct{number}.txt" for number, name in enumerate(exports)}
    for name, frame in exports.items():
        frame.write_csv(paths[name], separator="|", quote_style="never")
    return paths


def _rows(count):
    """A year of 800 users on 2,000 nodes. A third of the rows are tasks of arrays."""
    import polars as pl

    row = pl.int_range(count)

    def dice(sides, seed):
        return (row.hash(seed) % sides).cast(pl.Int64)

    def one_of(seed, *words):
        return pl.lit(pl.Series(words)).gather(dice(len(words), seed))

    in_array, cpus, nodes = row % 300 < 100, 1 + dice(64, 1), 1 + dice(20, 2) // 17 * dice(8, 3)
    submit, run, user = (
        START + pl.when(in_array).then(row // 300 * 300).otherwise(row) * 31,
        dice(7200, 4),
        dice(800, 5),
    )
    start, memory = submit + dice(3600, 6), cpus * nodes * 500 * (1 + dice(16, 7))
    gpus = one_of(8, "", "", "", "gres/gpu:a100=2,gres/gpu=2,")
    return pl.select(
        JobID=pl.when(in_array).then(pl.format("{}_{}", row // 300 * 300 + 1, row % 300)).otherwise(row + 1),
        User=pl.format("user{}", user),
        Group=pl.format("group{}", user // 10),
        Account=pl.format("project{}", user // 5),
        Partition=one_of(9, "batch", "short", "gpu", "bigmem"),
        QOS=one_of(10, "normal", "high"),
        Submit=submit,
        Eligible=submit + dice(10, 11) // 9 * (start - submit),
        Start=start,
        End=start + run,
        ElapsedRaw=run,
        TimelimitRaw=120 * (1 + dice(24, 12)),
        State=one_of(13, "COMPLETED", "COMPLETED", "FAILED", "TIMEOUT", "CANCELLED by 1234"),
        NNodes=nodes,
        NCPUS=cpus * nodes,
        ReqMem=pl.format("{}M", memory),
        AllocTRES=pl.format(
            "billing={},cpu={},{}mem={}M,node={}", cpus * nodes, cpus * nodes, gpus, memory, nodes
        ),
        NodeList=pl.format("node[{}-{}]", 1000 + dice(2000, 14), 999 + dice(2000, 14) + nodes),
        Flags=one_of(15, "SchedMain,StartReceived", "SchedBackfill,StartReceived"),
    )
