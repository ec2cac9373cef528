"""What the benchmarks share."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

RSCRIPT = os.environ.get("RSCRIPT") or shutil.which("Rscript")


def run_r(code, *arguments):
    """Run R code, and give what it prints."""
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "script.R")
        script.write_text(code)
        command = [RSCRIPT, str(script), *map(str, arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
