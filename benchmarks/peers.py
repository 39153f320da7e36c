"""The packages that knowtrace is compared with, in an environment of their own.

python benchmarks/peers.py                   creates .venv-peers
python benchmarks/peers.py SCRIPT [ARG ...]  and runs a script in it
"""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ENVIRONMENT = HERE.parent / ".venv-peers"
REQUIREMENTS = ("torch==2.13.0", "xlstm==2.0.6", "pykt-toolkit==0.0.38")


def peers_python() -> Path:
    """The environment's interpreter. The first call, and one after the pins change, installs it."""
    python = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    installed, wanted = ENVIRONMENT / "installed.txt", "\n".join(REQUIREMENTS)
    if not (python.exists() and installed.exists() and installed.read_text() == wanted):
        print(f"Installing {', '.join(REQUIREMENTS)} in {ENVIRONMENT.name}", file=sys.stderr)
        venv.create(ENVIRONMENT, clear=True, with_pip=True, symlinks=os.name != "nt")
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", *REQUIREMENTS], check=True, stdout=sys.stderr
        )
        installed.write_text(wanted)
    return python


def result_of(python: Path | str, script: str, *arguments: object) -> Any:
    """Runs a script of this folder in a process of its own. Its last line of output is JSON."""
    command = [str(part) for part in (python, HERE / script, *arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


if __name__ == "__main__":
    interpreter = peers_python()
    if sys.argv[1:]:
        sys.exit(subprocess.run([interpreter, *sys.argv[1:]], check=False).returncode)
