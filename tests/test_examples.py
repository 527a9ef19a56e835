import os
import subprocess
import sys
from pathlib import Path

import soundfile

from support import wait_for

EXAMPLES = Path(__file__).parents[1] / "clients/examples"


def test_one_example_verifies_a_file_and_the_other_acts_on_it(daemon, clips, tmp_path):
    soundfile.write(call := tmp_path / "call.wav", *clips["owner"])
    options = {"env": os.environ | {"SPEAKERD_DATA_DIR": str(daemon.data_dir)}, "text": True, "stdout": subprocess.PIPE}
    acting = [sys.executable, EXAMPLES / "when_accepted.py", "owner", "touch", tmp_path / "opened"]
    with subprocess.Popen(acting, **options) as listener:
        try:
            assert listener.stdout.readline() == "listening\n"
            assert (
                subprocess.run([sys.executable, EXAMPLES / "verify_file.py", "owner", call], **options).stdout
                == "accept\n"
            )
            wait_for((tmp_path / "opened").exists)
        finally:
            listener.terminate()
