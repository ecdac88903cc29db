"""Installs the project as users do, outside the checkout, and runs a tiny comparison with it.

    python .ci/installs.py [--fresh]

It tries a built wheel, a git URL of the last commit, and that install again with its folder
read-only, one thread and Numba restricted to AVX2. Dependencies are borrowed from the environment
that runs this, unless --fresh installs them too. Needs Linux on x86-64.
"""

import argparse
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
# Large enough for the convolution, dynamic and EM kernels to be chosen.
WITH_KERNELS = "capsnet:channels=64,matrix-capsnet-small,cnn"
RESTRICTED = {
    "OMP_NUM_THREADS": "1",
    "NUMBA_NUM_THREADS": "1",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma",
    "ATEN_CPU_CAPABILITY": "avx2",
}
# Root writes to any folder, unless it gives up that power.
BOUND_BY_MODES = ("setpriv", "--bounding-set=-dac_override") if os.geteuid() == 0 else ()


def run(*command: object, **options: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    require(done.returncode == 0, f"{' '.join(map(str, command))}\n{done.stderr}")
    return done.stdout


def require(condition: object, failure: str) -> None:
    if not condition:
        sys.exit(f"Failed: {failure}")


def install(source: object, folder: Path, fresh: bool) -> Path:
    venv.create(folder, symlinks=True)
    python = folder / "bin" / "python"
    dependencies = ("-c", ROOT / "constraints.txt") if fresh else ("--no-deps",)
    run(*PIP, "--python", python, "install", *dependencies, source)
    if not fresh:
        packages = next(folder.glob("lib/*/site-packages"))
        (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    found = run(python, "-c", "import capsnet; print(capsnet.__file__)", cwd=folder)
    require(found.startswith(str(folder)), f"capsnet was imported from {found}")
    return folder


def use(title: str, installed: Path, work: Path, restricted: bool = False) -> None:
    """Compare models in a new folder with empty caches, and then look inside one of them."""
    work.mkdir()
    x, y = np.random.default_rng(0).integers(0, 99, (120, 28, 28), np.uint8), np.arange(120) % 3
    for image, label in zip(x, y, strict=True):
        image[8 * label : 8 * label + 8] += 150
    np.savez(work / "bars.npz", x=x, y=y)
    np.save(work / "one.npy", x[0])
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    caches = {name: str(work / "cache") for name in ("CAPSNET_CACHE", "NUMBA_CACHE_DIR")}
    options = {"cwd": work, "env": kept | caches | (RESTRICTED if restricted else {})}
    command = (*BOUND_BY_MODES, installed / "bin" / "capsnet")
    brief = ("--epochs", 2, "--seeds", 1, "--folds", 1, "--batch-size", 32)
    models = ("--models", WITH_KERNELS) if restricted else ()
    run(*command, "compare", "bars.npz", "--out", "out", *brief, *models, **options)
    results = json.loads((work / "out" / "results.json").read_text())
    require(results["rows"] and (work / "out" / "report.html").is_file(), "no report was written")
    model = min(work.glob("out/**/model.safetensors"))
    run(*command, "explain", model, "one.npy", **options)
    print(f"{title}: {results['verdict']}\n  {results['environment']}")
    if restricted:
        kernels = [index.read_bytes() for index in work.glob("cache/**/*.nbi")]
        require(kernels and all(b"haswell" in each for each in kernels), "no AVX2 kernel ran")
        print(f"  {len(kernels)} kernels were compiled, all for AVX2")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fresh", action="store_true", help="install the dependencies too")
    fresh = parser.parse_args().fresh
    with tempfile.TemporaryDirectory() as name:
        home = Path(name).resolve()
        run(*PIP, "wheel", "--no-deps", "--wheel-dir", home, ROOT)
        use("From a wheel", install(next(home.glob("*.whl")), home / "wheel", fresh), home / "1")
        installed = install(f"git+{ROOT.as_uri()}", home / "git", fresh)
        use("From a git URL", installed, home / "2")
        run("chmod", "-R", "a-w", installed)
        probe = subprocess.run([*BOUND_BY_MODES, "touch", installed / "x"], capture_output=True)
        require(probe.returncode, "the install folder is still writable")
        use("Read-only, one thread, AVX2", installed, home / "3", restricted=True)


if __name__ == "__main__":
    main()
