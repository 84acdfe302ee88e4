#!/usr/bin/env python3
"""Builds the core with this Python's torch and a C++ compiler alone, and runs its tests and its benchmark.

    python3 scripts/build_core.py [options of bench/core.py]

It is for a GPU host that has no CMake, no CUDA toolkit and no network. `make core-kit` packs what it needs.
"""

import os
import platform
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parent.parent
SOURCE, BUILD, TORCH = ROOT / "src" / "misrank", ROOT / "build" / "core", Path(torch.__file__).parent
COMPILER = [os.environ.get("CXX", "c++"), "-std=c++23", "-O2", "-DNDEBUG", "-fopenmp", f"-I{ROOT / 'src'}"]

# These follow src/misrank/CMakeLists.txt.
FOLDERS = ["base", "kernels", "cuda", "nn", "nn/*", "models", "metrics", "attacks", "attacks/*", "training"]
SIMD = [
    "-O3",
    "-fvisibility=hidden",
    "-fno-strict-aliasing",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-mavx2",
    "-mfma",
]
AVX512 = ["-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
INSTRUCTION_SETS = {"avx2": [], "avx512": AVX512, "avx512_bf16": [*AVX512, "-mavx512bf16", "-mavx512vnni"]}


def run(*words: object) -> None:
    if status := subprocess.run(list(map(str, words))).returncode:
        raise SystemExit(status)


def compile_all(group: str, sources: list[Path], flags: list[str]) -> list[Path]:
    print(f"Compiling {group}", flush=True)
    objects = [BUILD / f"{group}-{source.parent.name}-{source.stem}.o" for source in sources]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda source, made: run(*COMPILER, *flags, "-c", source, "-o", made), sources, objects))
    return objects


def build() -> None:
    carried = next((path for path in (ROOT / "googletest", Path("/usr/src/googletest")) if path.is_dir()), None)
    if carried is None:
        raise SystemExit("GoogleTest's source is missing. Run `make core-kit` elsewhere, and unpack its archive here.")
    BUILD.mkdir(parents=True, exist_ok=True)
    with_torch = ["-isystem", str(TORCH / "include")]
    (header := BUILD / "common.h").write_text("#include <ATen/ATen.h>\n#include <fmt/format.h>\n")
    run(*COMPILER, *with_torch, "-x", "c++-header", header, "-o", f"{header}.gch")
    with_torch += ["-include", str(header)]

    core = compile_all("core", [path for folder in FOLDERS for path in SOURCE.glob(f"{folder}/*.cpp")], with_torch)
    for name, flags in INSTRUCTION_SETS.items() if platform.machine() == "x86_64" else ():
        names = [f"-DMISRANK_ISA={name}", f'-DMISRANK_ISA_NAME="{name}"']
        core += compile_all(name, list((SOURCE / "kernels" / "simd").glob("*.cpp")), [*SIMD, *flags, *names])

    gtest, gmock = carried / "googletest", carried / "googlemock"
    with_gtest = [f"-I{folder}" for folder in (gtest, gmock, gtest / "include", gmock / "include")]
    library = [gtest / "src" / "gtest-all.cc", gtest / "src" / "gtest_main.cc", gmock / "src" / "gmock-all.cc"]
    # RapidCheck is not carried along.
    tests = [path for path in (ROOT / "tests" / "core").glob("*.cpp") if "<rapidcheck.h>" not in path.read_text()]
    programs = {
        "core_tests": compile_all("googletest", library, with_gtest)
        + compile_all("tests", tests, with_torch + with_gtest),
        "bench_step": compile_all("bench", [ROOT / "bench" / "step.cpp"], with_torch),
    }
    linking = [f"-L{TORCH / 'lib'}", f"-Wl,-rpath,{TORCH / 'lib'}", "-ltorch_cpu", "-lc10", "-ldl"]
    for name, objects in programs.items():
        run(*COMPILER, *objects, *core, *linking, "-o", BUILD / name)


if __name__ == "__main__":
    build()
    run(BUILD / "core_tests", "--gtest_brief=1")
    run(sys.executable, ROOT / "bench" / "core.py", "--program", BUILD / "bench_step", *sys.argv[1:])
