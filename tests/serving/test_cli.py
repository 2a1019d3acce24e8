import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support import assert_close, succeeds
from tf_cpuopt.serving.optimize import DEFAULT_TOLERANCES
from tf_cpuopt_cli import arrays

GUIDE = Path(__file__).parents[2] / "docs" / "serving.md"


def command(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "tf_cpuopt_cli", *map(str, arguments)],
        capture_output=True,
        text=True,
        **options,
    )


def test_help_does_not_import_tensorflow():
    code = (
        "import atexit, sys, tf_cpuopt_cli; atexit.register(lambda: print('tensorflow' in sys.modules)); "
        "tf_cpuopt_cli.main()"
    )
    printed = succeeds(code, "--help").stdout
    assert "optimize" in printed and printed.endswith("False\n")


def test_help_gives_the_default_tolerances():
    stated = re.findall(r"\de-\d", command("optimize", "--help").stdout)
    assert list(map(float, stated)) == list(DEFAULT_TOLERANCES.values())


def test_the_serving_guide_runs(exported, example, tmp_path):
    shutil.copytree(exported, tmp_path / "model" / "1")
    np.save(tmp_path / "images.npy", example[0])
    printed = ""
    for language, block in re.findall(r"^```(sh|python)\n(.*?)^```", GUIDE.read_text(), re.S | re.M):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        interpreter = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
        done = subprocess.run(
            [*interpreter, block],
            cwd=tmp_path,
            env={**os.environ, "PATH": path},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, block + done.stderr
        printed += done.stdout
    assert_close(np.load(tmp_path / "scores.npy"), example[1])
    assert "CpuoptChain" in (tmp_path / "report.html").read_text() and "onednn" in printed
    timings = json.loads((tmp_path / "timings.json").read_text())
    assert list(timings) == ["stock", "import", "load"]
    assert all(
        t["p50_ms"] <= t["p99_ms"] and t["peak_memory_mib"] and t["difference"] < 1e-4
        for t in timings.values()
    )


def test_named_inputs_and_several_outputs(classifier, tmp_path):
    np.savez(tmp_path / "inputs.npz", words=["cat", "the"])
    np.save(tmp_path / "scale.npy", 0.0)
    done = command(
        "run", classifier[1], "inputs.npz", "scale=scale.npy", "-o", "out.npz", "--json", cwd=tmp_path
    )
    assert json.loads(done.stdout) == {"logits": [2, 4], "words": [2]}
    assert np.load(tmp_path / "out.npz")["words"].tolist() == [b"CAT", b"THE"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("explain nowhere", "does not exist"),
        ("run {model} small.npy", "negative"),
        ("bench {model} --batch 0", "1 or more"),
    ],
)
def test_a_mistake_is_one_line(exported, tmp_path, arguments, cause):
    np.save(tmp_path / "small.npy", np.zeros((1, 3, 3, 3)))
    done = command(*arguments.format(model=exported).split(), cwd=tmp_path)
    (line,) = done.stderr.splitlines()
    assert done.returncode and cause in line and not done.stdout


def test_files_that_are_not_whole_arrays_are_named(tmp_path):
    np.savez(tmp_path / "whole.npz", np.arange(1000))
    assert arrays.read_inputs([str(tmp_path / "whole.npz")])[0][0].shape == (1000,)
    for content in b"", b"1,2,3\n", (tmp_path / "whole.npz").read_bytes()[:999]:
        (tmp_path / "bad.npy").write_bytes(content)
        with pytest.raises(ValueError, match=r"bad\.npy is not a whole"):
            arrays.read(str(tmp_path / "bad.npy"))
