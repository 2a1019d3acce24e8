"""What tools/demo runs."""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from tf_cpuopt_cli import quietly


def _demonstrate() -> None:
    import tf_cpuopt
    from tf_cpuopt.serving import bench
    from tools.benchmarks import models

    with tempfile.TemporaryDirectory() as directory:
        path = Path(sys.argv[1] if sys.argv[1:] else directory)
        if not sys.argv[1:]:
            print("Building ResNet-50 with random weights", file=sys.stderr)
            models.SERVING["resnet50"].export(path)
        timings, report = bench.bench(path, size=224), tf_cpuopt.explain(path)
    fused = sum((Counter(row.fused) for row in report.rows), Counter())
    print(f"\n{bench.as_table(timings)}\n\n{report.summary()}")
    print("Fused:", ", ".join(f"{count} {op}" for op, count in fused.most_common()) or "nothing")


if __name__ == "__main__":
    sys.exit(quietly(_demonstrate))
