"""Reads the schedule of a small replay."""


def starts(result):
    return result.jobs["start"].to_list()


def hosts(result):
    return [sorted(names.split(",")) for names in result.jobs["hosts"]]
