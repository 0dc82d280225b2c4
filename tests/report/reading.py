"""Reads a report as a program without JavaScript would, and makes histories for it."""

import gzip
import json
import re
from base64 import b64decode
from html.parser import HTMLParser

import polars as pl

HOSTILE = [
    "</script><script>window.hacked=1</script>",
    "<img src=x onerror=window.hacked=1>",
    '<a href="//localhost/">a</a>',
    "\"'&lt;%{x} {{7*7}} $x$<b>",
]


def hostile_history():
    """Each name is that of a job, a user, an account and a partition."""
    names = dict.fromkeys(("job_id", "user", "account", "partition"), HOSTILE)
    times = {"submit": [0, 0, 0, 0], "start": [0, 100, 200, 300]}
    return pl.DataFrame(names | times).with_columns(run=100, cpus=4, limit=200)


class Read(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source, self.tags, self.rows, self._words, self._open = path.read_text(), set(), [], [], ""
        self._in_row = False
        self.feed(self.source)
        self.text = " ".join(self._words)

    def handle_starttag(self, tag, _attributes):
        self._open = tag
        self.tags.add(tag)
        if tag == "tr":
            self._in_row = True
            self.rows.append([])

    def handle_endtag(self, tag):
        self._in_row &= tag != "tr"

    def handle_data(self, data):
        if self._open not in ("script", "style") and data.strip():
            self._words.append(data.strip())
            if self._in_row:
                self.rows[-1].append(data.strip())

    @property
    def charts(self):
        """Each chart's data, by its kind."""
        data = gzip.decompress(b64decode(re.search('id="charts">(.*?)<', self.source)[1]))
        return dict(zip(re.findall(r'<figure data-kind="(\w+)"', self.source), json.loads(data), strict=True))
