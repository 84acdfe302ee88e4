#!/usr/bin/env bash
# Runs clang-tidy on the given sources, or on all of them. It cannot read GCC's precompiled headers, so it has a CMake
# configuration of its own, with clang's. That has no unity groups, which also checks that each file compiles alone.
set -euo pipefail
cd "$(dirname "$0")/.."
cmake -S . -B build/clang-tidy -G Ninja -DMISRANK_PYTHON="$PWD/.venv/bin/python" -DMISRANK_TESTS=ON \
  -DCMAKE_CXX_COMPILER=clang++-22 -DCMAKE_UNITY_BUILD=OFF -DCCACHE=OFF \
  -DCMAKE_CXX_FLAGS="--gcc-install-dir=$(dirname "$("${CXX:-c++}" -print-libgcc-file-name)")" > /dev/null
ninja -C build/clang-tidy -t targets all | grep -o '^[^:]*\.pch' | xargs ninja -C build/clang-tidy --quiet > /dev/null

# Most checks visit all of LibTorch's declarations, five seconds each time, so they run once for a whole directory. These
# report only on a translation unit's main file, or would object to the grouping, so they run on each source alone.
main_file_checks='-*,clang-diagnostic-*,-clang-diagnostic-deprecated-declarations,misc-unused-*-decls'
main_file_checks+=,readability-redundant-preprocessor,bugprone-suspicious-include

# Prints the arguments of one clang-tidy process on each line.
print_jobs() {
  local -A arguments
  local source
  for source in "$@"; do
    case $source in
      src/* | cli/* | tests/core/* | python/*)
        echo "--checks=$main_file_checks $source"
        if [[ -v arguments[${source%/*}] ]]; then
          arguments[${source%/*}]+=" --extra-arg=-include$PWD/$source"
        else
          arguments[${source%/*}]="--checks=-bugprone-suspicious-include $source"
        fi
        ;;
      *) echo "$source" ;; # a program of its own
    esac
  done
  ((${#arguments[@]} == 0)) || printf '%s\n' "${arguments[@]}"
}

if (($#)); then sources=("$@"); else mapfile -t sources < <(git ls-files --cached --others --exclude-standard '*.cpp'); fi
print_jobs "${sources[@]}" | xargs -P "$(nproc)" -L 1 clang-tidy-22 -p build/clang-tidy --quiet 2>&1 |
  sed '/^[0-9]* warnings\? generated\.$/d'
