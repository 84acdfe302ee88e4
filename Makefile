# Every target first installs what it lacks. PYTHON is the Python whose torch to use, if it has one.
PYTHON ?= python3
SETUP := PYTHON='$(PYTHON)' scripts/setup.sh
VENV := .venv/bin
SOURCES = $(shell git ls-files --cached --others --exclude-standard '*.cpp' '*.h')

.PHONY: all demo test test-real test-install test-programs core-kit fuzz bench lint format clean

all:
	@$(SETUP) build
	@test -f build/build.ninja || cmake -S . -B build -G Ninja -DMISRANK_PYTHON='$(CURDIR)/$(VENV)/python'
	@cmake --build build
	@cmake --install build --prefix python > /dev/null

demo: all
	@$(SETUP) demo
	@$(VENV)/python demo/demo.py

test-programs: all
	@$(SETUP) test
	@cmake -B build -DMISRANK_TESTS=ON > /dev/null
	@cmake --build build --target core_tests simulated_gpu simulated_driver probe bench_step bench_search bench_rerank bench_ranks

test: test-programs
	build/core_tests --gtest_brief=1
	CUDA_VISIBLE_DEVICES= LD_PRELOAD=build/libsimulated_gpu.so build/core_tests --gtest_brief=1 --gtest_filter='Gpu.*'
	LD_PRELOAD=build/libsimulated_gpu.so:build/libsimulated_driver.so build/core_tests --gtest_brief=1 --gtest_filter='*/cuda_*'
	@# One process for each core. A waiting OpenMP thread must sleep, or it would take its core from another test.
	OMP_WAIT_POLICY=passive $(VENV)/python -m pytest -q --numprocesses auto

# Downloads 4 GB of models. With MISRANK_DATA set, it also checks real captions, images and scores.
test-real: test-programs
	$(VENV)/python -m pytest -q -m real

# Makes three environments in turn, each with its own torch.
test-install: all
	scripts/test_install.sh wheel torch
	scripts/test_install.sh git 'torch==2.11.*'
	scripts/test_install.sh plain

# The committed code and GoogleTest's source, for a host with only torch and a compiler. There, run scripts/build_core.py.
core-kit:
	@$(SETUP) kit
	@mkdir -p build
	git archive --prefix=misrank/ --output build/misrank-core.tar HEAD
	tar --append --file build/misrank-core.tar --directory /usr/src --transform 's|^|misrank/|' googletest

# Each parser for SECONDS, under the address and undefined-behaviour sanitizers.
SECONDS ?= 60
fuzz: all
	@$(SETUP) test fuzz
	@cmake -S tests/fuzz -B build/fuzz -G Ninja -DCMAKE_CXX_COMPILER=clang++-22 -DMISRANK_PYTHON='$(CURDIR)/$(VENV)/python' > /dev/null
	@cmake --build build/fuzz
	$(VENV)/python tests/fuzz/run.py $(SECONDS)

bench: test-programs
	@$(SETUP) bench
	$(VENV)/python bench/speed.py
	$(VENV)/python bench/audit.py
	$(VENV)/python bench/report.py
	$(VENV)/python bench/scale.py
	$(VENV)/python bench/attacks.py
	$(VENV)/python bench/odfa.py
	$(VENV)/python bench/training.py
	$(VENV)/python bench/rerank.py
	$(VENV)/python bench/footprint.py
	$(VENV)/python bench/python.py

lint: test-programs
	@$(SETUP) lint
	@clang-format-22 --dry-run --Werror $(SOURCES)
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy
	scripts/tidy.sh

format:
	@$(SETUP) build lint
	@clang-format-22 -i $(SOURCES)
	$(VENV)/ruff format

clean:
	rm -rf build python/misrank/_core.*.so python/misrank/misrank python/misrank/torch_version.txt
