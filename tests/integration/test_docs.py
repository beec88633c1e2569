"""The manual's tables and links agree with the product."""

import re
import subprocess

import pytest

from support.daemon import BIN, ROOT, weightctl
from support.manual import PAGES


def test_every_flag_and_command_is_in_the_manual():
    manual = (ROOT / "docs/cli.md").read_text()
    flags = re.findall(
        r"^  (--[\w-]+)", subprocess.getoutput(f"{BIN}/weightd --help"), re.MULTILINE
    )
    assert set(flags) - {"--version"} == set(re.findall(r"^\| `(--[\w-]+)", manual, re.MULTILINE))
    for command in re.findall(r"^  (\w+)  ", weightctl("--help").stdout, re.MULTILINE):
        assert f"`{command}" in manual


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
