import subprocess
import sys

from tests.support.workers import ROOT


def test_a_project_with_its_own_user_and_site_naive_times_and_no_drf():
    project = "tests.admin.project"
    command = [sys.executable, "-m", "django", "test", f"{project}.visit", f"--settings={project}.settings"]
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert finished.returncode == 0, finished.stderr
    assert "Ran 2 tests" in finished.stderr
