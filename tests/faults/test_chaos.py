import json
import subprocess

from support.daemon import ROOT


def test_a_short_run_of_chaos():
    command = [ROOT / "scripts/chaos", "--seconds", "15", "--workers", "12"]
    result = json.loads(subprocess.check_output(command))
    assert result["bytes_checked"] > 0
    assert result["faults"]["kill_worker"] > 0
    assert sum(result["errors"].values()) < result["rounds"]
