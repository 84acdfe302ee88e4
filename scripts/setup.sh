#!/usr/bin/env bash
# Installs what is missing for each named job (build, demo, test, kit, fuzz, bench, lint), or prints the one command that would.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}

cannot() {
  printf '%s\nRun this, and then make again:\n\n    %s\n\n' "$1" "$2" >&2
  exit 1
}

debian_packages() {
  # Elsewhere, CMake names whatever is missing.
  command -v dpkg-query > /dev/null || return 0
  local missing=() package
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2> /dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  local install="apt-get update && apt-get install -y --no-install-recommends ${missing[*]}" as_root=()
  if ((EUID != 0)); then
    if [[ -t 0 ]]; then as_root=(sudo); else as_root=(sudo -n); fi
  fi
  echo "Installing ${missing[*]}"
  "${as_root[@]}" sh -c "export DEBIAN_FRONTEND=noninteractive; $install" ||
    cannot "Some system packages could not be installed." "sudo sh -c '$install'"
}

pip_install() {
  .venv/bin/python -m pip install --quiet "$@" ||
    cannot "Some Python packages could not be installed." ".venv/bin/python -m pip install ${*@Q}"
}

# Prints the folder that holds that Python's torch, if it is recent enough.
torch_folder() {
  "$1" - 2> /dev/null << 'END'
from importlib.metadata import distribution
torch = distribution("torch")
assert tuple(map(int, torch.version.split(".")[:2])) >= (2, 11)
print(torch.locate_file(""))
END
}

site_packages() { .venv/bin/python -c 'import site; print(site.getsitepackages()[0])'; }

python_with_torch() {
  [[ -x .venv/bin/pip ]] || "$python" -m venv .venv ||
    cannot "$python could not make a virtual environment." "sudo apt-get install python3-venv"
  torch_folder .venv/bin/python > /dev/null && return
  local theirs
  if theirs=$(torch_folder "$python"); then
    echo "Using the torch in $theirs"
    echo "$theirs" > "$(site_packages)/torch_of_user.pth"
  else
    echo "Installing torch into .venv, which takes a few minutes and 6 GB"
    pip_install 'torch>=2.11'
  fi
}

# Makes the checkout's own package and command part of .venv.
link_package() {
  [[ -x .venv/bin/misrank ]] && return
  .venv/bin/python -c 'import numpy' 2> /dev/null || pip_install numpy
  echo "$PWD/python" > "$(site_packages)/misrank.pth"
  printf '#!/bin/sh\nexec "$(dirname "$0")/python" -P -m _misrank_launcher "$@"\n' > .venv/bin/misrank
  chmod +x .venv/bin/misrank
}

# Installs a requirements file, once for each version of it. The program is built against this torch, so that is pinned.
requirements() {
  local stamp=.venv/installed-${1//\//-}
  cmp -s "$1" "$stamp" && return
  echo "Installing the Python packages in $1"
  pip_install -r "$1" "torch==$(.venv/bin/python -c 'from importlib.metadata import version; print(version("torch"))')"
  cp "$1" "$stamp"
}

for job in "$@"; do
  case $job in
    build)
      hash "${CXX:-c++}" cmake || { echo "Install GCC 16 and CMake 4.4, or later ones, and make again." >&2 && exit 1; }
      mapfile -t packages < scripts/debian-packages.txt
      debian_packages "${packages[@]}"
      python_with_torch
      link_package
      ;;
    demo) requirements demo/requirements.txt ;;
    test)
      debian_packages libgtest-dev libgmock-dev librapidcheck-dev chromium fonts-dejavu-core
      requirements tests/requirements.txt
      ;;
    fuzz) debian_packages clang-22 libclang-rt-22-dev libomp-22-dev ;;
    kit) debian_packages googletest ;;
    bench)
      requirements bench/requirements.txt
      pip_install --no-deps torchattacks # its pins would downgrade other packages
      ;;
    lint)
      debian_packages clang-22 clang-format-22 clang-tidy-22 libomp-22-dev
      requirements scripts/requirements.txt
      ;;
    *) echo "usage: $0 build|demo|test|kit|fuzz|bench|lint..." >&2 && exit 2 ;;
  esac
done
