"""Real PortAudio, listening to the monitor of a null sink in a PulseAudio server of the test's own."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import soundfile

from support import CLIPS, COMMAND, Daemon, json_lines, run, wait_for

needs_pulseaudio = pytest.mark.skipif(
    not (shutil.which("pulseaudio") and shutil.which("paplay")), reason="PulseAudio is not installed"
)


class SoundServer:
    def __init__(self, folder):
        self.folder = folder
        (folder / ".asoundrc").write_text("pcm.!default { type pulse }\npcm.desk { type pulse }\n")
        self.env = {"HOME": str(folder), "XDG_RUNTIME_DIR": str(folder), "PULSE_SERVER": f"unix:{folder}/native"}

    def start(self):
        modules = [
            "module-null-sink rate=44100",
            f"module-native-protocol-unix auth-anonymous=1 socket={self.folder}/native",
        ]
        command = ["pulseaudio", "-n", "--exit-idle-time=-1", "--use-pid-file=no", *(f"--load={m}" for m in modules)]
        self.process = subprocess.Popen(command, env=os.environ | self.env, stderr=subprocess.DEVNULL)
        wait_for(
            lambda: subprocess.run(["pactl", "info"], env=os.environ | self.env, capture_output=True).returncode == 0
        )

    def stop(self):
        self.process.terminate()
        self.process.wait(30)

    @contextmanager
    def playing(self, audio):
        soundfile.write(path := self.folder / "played.wav", *audio)
        with subprocess.Popen(["paplay", path], env=os.environ | self.env) as player:
            try:
                yield
            finally:
                player.terminate()

    def speak_to(self, audio, *arguments):
        """Run a command, and play to it once it listens."""
        command = [*COMMAND, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, env=os.environ | self.env, text=True, **pipes) as process:
            assert any("Speak" in line for line in process.stderr)
            with self.playing(audio):
                out, _ = process.communicate(timeout=120)
        return process.returncode, out


@pytest.fixture
def sound():
    with tempfile.TemporaryDirectory() as folder:
        server = SoundServer(Path(folder))
        server.start()
        yield server
        server.stop()


@needs_pulseaudio
def test_enrol_and_verify_from_the_microphone(sound, clips):
    code, out = sound.speak_to(clips["enrolment"], "enroll", "me", "--mic", "--speech-s", 12, "--json")
    assert code == 0
    assert 11.5 <= json.loads(out)["speaker"]["speech_s"] < 13

    code, out = sound.speak_to(clips["owner"], "verify", "me", "--mic", "--device", "desk", "--json")
    assert (code, json_lines(out)[-1]["decision"]) == (0, "accept")
    assert sound.speak_to(clips["impostor"], "verify", "me", "--mic")[0] == 1

    unknown = run("verify", "me", "--mic", "--device", "absent", env=sound.env)
    assert unknown.returncode == 2
    assert "no single microphone matches 'absent'" in unknown.stderr
    assert "'desk'" in unknown.stderr


@needs_pulseaudio
def test_the_daemon_reopens_a_microphone_that_went_away(sound, clips, data_dir):
    run("enroll", "me", CLIPS["enrolment"])
    with Daemon(data_dir, "--mic", "--claim", "me", env=sound.env) as daemon, daemon.client() as client:
        sound.stop()
        wait_for(lambda: "was lost" in daemon.log.read_text())
        sound.start()
        wait_for(lambda: "is back" in daemon.log.read_text())
        with sound.playing(clips["owner"]):
            wait_for(lambda: [(event.stream, event.decision) for event in client.snapshot()] == [("mic", "accept")])
    assert daemon.process.returncode == 0
    assert json.loads(daemon.log.read_text().splitlines()[-1])["event"] == "stopped"


def test_without_portaudio_only_the_microphone_fails(daemon):
    hidden = "import ctypes.util as u; u.find_library = lambda name: None; from speakerd.cli.main import main; main()"
    command = [sys.executable, "-c", hidden, "verify", "owner", "--data-dir", daemon.data_dir]
    assert subprocess.run([*command, CLIPS["owner"]], capture_output=True).returncode == 0
    result = subprocess.run([*command, "--mic"], capture_output=True, text=True)
    assert result.returncode == 2
    assert "install libportaudio2" in result.stderr
