"""Run the whole comparison with glmkit's peers, one script after another.

    python benchmarks/everything.py [SCRIPT ...]

The options are those behind the figures in the manual.
"""

import subprocess
import sys
from pathlib import Path

OPTIONS = {
    "fitting": "--seed 11",
    "lmer": "",
    "glmer": "--seed 11",
    "outcomes": "",
    "designs": "",
    "absorbed": "",
    "penalties": "",
    "paper": "",
    "tweedie_power": "--seed 11",
    "counts": "--seed 11 --rows 50000",
    "calls": "--seed 11 --rows 50 250000",
    "shapes": "",
    "growth": "",
    "rules": "",
    "partitioned": "",
}


def fails(name):
    print(f"\n# python benchmarks/{name}.py {OPTIONS[name]}\n", flush=True)
    script = Path(__file__).with_name(f"{name}.py")
    return subprocess.run([sys.executable, script, *OPTIONS[name].split()]).returncode != 0


if __name__ == "__main__":
    failed = [name for name in sys.argv[1:] or OPTIONS if fails(name)]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
