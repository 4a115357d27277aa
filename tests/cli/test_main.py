"""The entry point."""

import subprocess
import sys


def test_build_parser_imports_no_numerical_library():
    script = "import sys, comet_torch.cli.main as m; m.build_parser(); print(*sys.modules)"
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert not {"torch", "sklearn", "pandas", "numpy"} & set(process.stdout.split())
