import re
from pathlib import Path

import durableflows
from durableflows import options, public

REFERENCE = Path(durableflows.__file__).parents[1] / "docs/reference/python.md"


def test_the_reference_names_every_export_and_option():
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", REFERENCE.read_text()))))
    assert {*public.__all__, *vars(options.Options())} - words == set()
