import re
import subprocess
import sys
from pathlib import Path

SAMPLE = Path(__file__).with_name("sample.py")
# As in a user's project, without the Django plugin. Leaving the libraries unread keeps it quick.
CONFIG = """
[mypy]
strict = true
follow_imports = silent
cache_dir = /dev/null

[mypy-django.*,psycopg.*,pydantic.*,pytest.*,rest_framework.*]
follow_imports = skip
follow_imports_for_stubs = true
"""


def test_mypy_rejects_the_wrong_calls_and_knows_the_results(tmp_path):
    (tmp_path / "mypy.ini").write_text(CONFIG)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--config-file", tmp_path / "mypy.ini", SAMPLE],
        cwd=SAMPLE.parents[2],
        capture_output=True,
        text=True,
    )
    found = set(re.findall(r"sample\.py:(\d+): error: .*\[([a-z-]+)\]$", done.stdout, re.MULTILINE))
    expected = {
        (str(number), code)
        for number, line in enumerate(SAMPLE.read_text().splitlines(), 1)
        for code in re.findall(r"[a-z-]+", line.partition("  # error: ")[2])
    }
    assert found == expected, done.stdout + done.stderr
