"""Kill, interrupt and starve real `capsnet` commands, and check that nothing is lost.

python benchmarks/robustness.py [--kills 20] [--epochs 30]

Every case must end with the model file of an undisturbed run, byte for byte. Needs Linux.
"""

import argparse
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from capsnet.inference import tensor_file
from capsnet.training.state import CHECKPOINTS, MIN_CHECKPOINT_SECONDS

MODEL = "model.safetensors"


def start(*arguments: object, **options: object) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "capsnet", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **pipes | options)


def expect(process: subprocess.Popen[str], status: int, words: str = "") -> None:
    said = process.communicate()[1]
    assert process.returncode == status, f"exit status {process.returncode}:\n{said}"
    assert words in said, said
    assert "Traceback" not in said and "Exception" not in said, said
    if words:
        print("   ", next(line for line in said.splitlines() if words in line))


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def change_a_byte(path: Path, chance: random.Random) -> None:
    content = bytearray(path.read_bytes())
    content[chance.randrange(len(content))] ^= 1 << chance.randrange(8)
    path.write_bytes(content)


class Trials:
    def __init__(self, home: Path, epochs: int) -> None:
        self.home, self.epochs, self.chance = home, epochs, random.Random(0)
        started = time.monotonic()
        undisturbed = self.train("undisturbed")
        self.until_saved = self.wait_for_checkpoint("undisturbed", undisturbed) - started
        expect(undisturbed, 0)
        self.model = home / "undisturbed" / MODEL

    def train(self, name: str, **options: object) -> subprocess.Popen[str]:
        flags = [f"--epochs={self.epochs}", "--model-options.width=8", "--device=cpu"]
        return start("train", "mnist-5k", *flags, "--out", self.home / name, **options)

    def checkpoints(self, name: str) -> list[Path]:
        return sorted((self.home / name).glob(CHECKPOINTS))

    def wait_for_checkpoint(self, name: str, process: subprocess.Popen[str]) -> float:
        while not self.checkpoints(name):
            assert process.poll() is None, "The run was too short. Raise --epochs."
            time.sleep(0.05)
        return time.monotonic()

    def require_same_model(self, name: str) -> None:
        assert (self.home / name / MODEL).read_bytes() == self.model.read_bytes()

    def kills(self, count: int) -> None:
        print(f"SIGKILL at {count} random moments, every fourth one during the start")
        steps, runs = [], 1
        while len(steps) < count:
            process = self.train(name := f"killed{runs}")
            longest = self.until_saved
            if len(steps) % 4:
                next(line for line in process.stderr if line.startswith("Split"))
                longest = 4 * MIN_CHECKPOINT_SECONDS
            try:
                process.wait(self.chance.uniform(0, longest))
            except subprocess.TimeoutExpired:
                process.kill()
                process.communicate()
                saved = self.checkpoints(name)
                steps.append(int(saved[-1].stem.split("-")[1]) if saved else 0)
            else:
                expect(process, 0)
                self.require_same_model(name)
                runs += 1
        expect(self.train(name), 0)
        self.require_same_model(name)
        print(f"    Steps saved at each kill, in {runs} run(s): {steps}")

    def accidents(self) -> None:
        folder = self.home / "accidents"
        print("A second process on the folder")
        first = self.train("accidents")
        self.wait_for_checkpoint("accidents", first)
        first.send_signal(signal.SIGSTOP)  # So that it outlasts the second on any machine.
        expect(self.train("accidents"), 1, "Another process is working")
        first.send_signal(signal.SIGCONT)

        print("Ctrl-C")
        time.sleep(0.3)
        first.send_signal(signal.SIGINT)
        expect(first, 130, "Saved in")
        saved = contents(folder)

        print("No room for a checkpoint")
        room = self.checkpoints("accidents")[-1].stat().st_size // 2

        def limit() -> None:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

        expect(self.train("accidents", preexec_fn=limit), 1, "What was saved before is intact")
        assert contents(folder) == saved

        print("Every checkpoint damaged")
        older, newest = self.checkpoints("accidents")
        change_a_byte(older, self.chance)
        newest.write_bytes(saved[newest.name][:room])
        damaged = contents(folder)
        expect(self.train("accidents"), 1, "no sound one before it")
        assert contents(folder) == damaged

        print("The newest checkpoint damaged")
        older.write_bytes(saved[older.name])
        expect(self.train("accidents"), 0, "Resuming from the one before it")
        self.require_same_model("accidents")

    def model_files(self) -> None:
        print("A model file with one byte changed")
        copy = Path(shutil.copy(self.model, self.home))
        change_a_byte(copy, self.chance)
        expect(start("eval", copy, "mnist-5k"), 1, "is damaged")

        print("A model file of a newer format")
        tensors, header = tensor_file.read_tensors(self.model, "model")
        del header["kind"]
        tensor_file.write_tensors(copy, "model", tensors, **header | {"format": 2, "checksum": ""})
        expect(start("eval", copy, "mnist-5k"), 1, "Upgrade capsnet")

        print("No room for the results on stdout")
        with Path("/dev/full").open("w") as full:
            expect(start("eval", self.model, "mnist-5k", stdout=full), 1, "No space left")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--epochs", type=int, default=30)
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        trials = Trials(Path(home), chosen.epochs)
        trials.model_files()
        trials.accidents()
        if chosen.kills:
            trials.kills(chosen.kills)
    print("Nothing was lost.")
