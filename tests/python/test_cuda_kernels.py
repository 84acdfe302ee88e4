"""The GPU's kernels compile with torch's own NVRTC, which needs no GPU for that."""

import ctypes
import re
from pathlib import Path

import pytest
import torch

SOURCES = Path(__file__).parents[2] / "src" / "misrank" / "cuda"
PROGRAMS = [
    ("rows.cpp", []),
    ("maps.cpp", []),
    ("attention.cpp", ["-DHEAD=16", "-DCAUSAL=false"]),
    ("attention.cpp", ["-DHEAD=128", "-DCAUSAL=true"]),
]


@pytest.mark.skipif(not torch.version.cuda, reason="this torch has no CUDA")
@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize(("file", "settings"), PROGRAMS)
def test_kernels_compile_without_warnings(file, settings, architecture):
    nvrtc = ctypes.CDLL(f"libnvrtc.so.{torch.version.cuda.split('.')[0]}")  # which torch has loaded
    text = (SOURCES / "prelude.h").read_text() + (SOURCES / file).read_text()
    source = "".join(re.findall(r'R"cuda\((.*?)\)cuda"', text, re.DOTALL))
    assert "\nKERNEL " in source
    options = [option.encode() for option in [f"-arch=sm_{architecture}", "--std=c++20", "-DTHREADS=128", *settings]]
    program, log = ctypes.c_void_p(), ctypes.create_string_buffer(2**20)
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), file.encode(), 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    nvrtc.nvrtcGetProgramLog(program, log)
    assert (status, log.value.decode()) == (0, "")
