"""An HTML report, written through the command line."""

import html
import itertools
import re

_numbers = itertools.count()


class Report:
    def __init__(self, repo, *options, suite="qa"):
        self.path = repo.root.parent / f"report-{next(_numbers)}.html"
        self.result = repo.json("report", suite, "--out", self.path, *options)
        self.source = self.path.read_text(encoding="utf-8")

    def part(self, name):
        pattern = "<header.*?</header>" if name == "top" else f'<section id="{name}">.*?</section>'
        return re.search(pattern, self.source, re.S)[0]

    def text(self, name):
        return " ".join(html.unescape(re.sub("<[^>]*>", " ", re.sub("</?(bdi|wbr)>", "", self.part(name)))).split())
