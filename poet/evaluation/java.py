"""Whether METEOR's Java is there."""

import shutil
import subprocess


def has_java() -> bool:
    """It is run, since macOS has a `java` that only says to install Java."""
    return bool(shutil.which("java")) and subprocess.run(["java", "-version"], capture_output=True).returncode == 0
