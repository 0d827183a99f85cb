# Each target first installs what it needs; see scripts/setup.sh.

BIN := $(CURDIR)/.venv/bin
COMMA := ,
BENCHMARKS := run native_zarrs defaults scaling growth transactions tensors weights conversion checkpoints pyramid rechunk stream concat stats xarray_load zarr_pipeline crops loader formats tiff hdf5 icechunk_store remote transport in_flight slow_files
CONFIGURE := cmake -S . -G Ninja --log-level=WARNING
C_FILES = $(shell find bench include src cli python/native tests examples -name '*.[ch]' -o -name '*.[ch]pp')

# Where system packages cannot be installed, scripts/setup.sh makes this conda environment.
export PATH := $(CURDIR)/build/conda/bin:$(PATH)
export CMAKE_PREFIX_PATH := $(CURDIR)/build/conda$(if $(CMAKE_PREFIX_PATH),:$(CMAKE_PREFIX_PATH))

.PHONY: build demo wheel test test-extras test-services test-minimal test-portable cross-macos sanitize sanitize-threads sanitize-many-cores soak coverage check-installs fuzz bench lint format clean

define build_release
	$(CONFIGURE) -B build/release -DTENSORLITH_PYTHON=ON -DPython_EXECUTABLE=$(BIN)/python \
	    -DTENSORLITH_PORTABLE=OFF $(1)
	cmake --build build/release
endef

build:
	scripts/setup.sh
	$(call build_release,)

demo: build
	$(BIN)/python examples/demo.py

wheel:
	scripts/build_wheel.sh

test:
	scripts/setup.sh test
	scripts/install_servers.sh
	$(call build_release,-DTENSORLITH_TESTS=ON $(CMAKE_FLAGS))
	ctest --test-dir build/release -j "$$(nproc)" --output-on-failure
	$(BIN)/pytest -q -n 2 --dist loadfile

# The platforms differ in a few objects, so they share a build. It ends as Linux's again.
test-portable:
	$(MAKE) test CMAKE_FLAGS="$(CMAKE_FLAGS) -DTENSORLITH_PORTABLE=ON"; \
	    status=$$?; $(MAKE) build && exit $$status

cross-macos:
	scripts/setup.sh
	scripts/cross_build_macos.sh

test-extras:
	scripts/setup.sh extras
	scripts/install_servers.sh
	$(call build_release,)
	build/extras/bin/pytest -q tests/extras

# It mounts with FUSE, which needs root.
test-services:
	scripts/setup.sh test
	scripts/install_servers.sh
	scripts/install_services.sh
	$(call build_release,-DTENSORLITH_TESTS=ON $(CMAKE_FLAGS))
	TENSORLITH_ALL_SERVERS=1 $(BIN)/pytest -q tests/services

define test_sanitized
	scripts/setup.sh test
	$(CONFIGURE) -B build/$@ -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS=-O1 -DTENSORLITH_TESTS=ON \
	    -DTENSORLITH_SANITIZE=$(1) $(CMAKE_FLAGS)
	cmake --build build/$@
	ctest --test-dir build/$@ -j "$$(nproc)" --output-on-failure
	TENSORLITH_TEST_BUILD=build/$@ $(BIN)/pytest -q tests/python/stores/remote/test_remote_conformance.py
endef

sanitize:
	$(call test_sanitized,address$(COMMA)undefined)

sanitize-threads:
	$(call test_sanitized,thread)

# The tests in which most happens at once.
THREADED := runtime_pool runtime_future memory_block util_log kv_conformance kv_transaction stores_file \
    stores_icechunk stores_journal stores_ocdbt stores_shared_mount stores_slow_mount stores_zip codec_flat array_gather \
    array_model view_view group_group spec_plugins ops_blocking ops_checkpoint ops_copy ops_serve ops_verify

sanitize-many-cores:
	scripts/setup.sh test
	$(CONFIGURE) -B build/sanitize-threads -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS=-O1 \
	    -DTENSORLITH_TESTS=ON -DTENSORLITH_SANITIZE=thread $(CMAKE_FLAGS)
	cmake --build build/sanitize-threads --target $(THREADED:=_test)
	TENSORLITH_CORES=64 ctest --test-dir build/sanitize-threads -j "$$(nproc)" --output-on-failure \
	    --no-tests=error -R "^($$(echo $(THREADED) | tr ' ' '|'))$$"

# The smallest build must link, run the example, and know what it lacks.
OPTIONAL_PARTS = $(shell sed -n 's/^part.\([A-Z0-9]*\) .*/\1/p' cmake/Parts.cmake)
test-minimal:
	scripts/setup.sh test
	$(CONFIGURE) -B build/minimal -DCMAKE_BUILD_TYPE=None -DTENSORLITH_TESTS=ON $(CMAKE_FLAGS) \
	    $(OPTIONAL_PARTS:%=-DTENSORLITH_%=OFF)
	cmake --build build/minimal --target tensorlith tensorlith_shared example
	ctest --test-dir build/minimal -R '^example$$' --no-tests=error --output-on-failure
	! build/minimal/tensorlith copy --format n5 a b 2>&1 | grep -q 'one of:.*n5'
	build/minimal/tensorlith copy '{"driver":"array","dtype":"uint8","array":[1]}' \
	    build/minimal/x.n5 2>&1 | grep -q 'lacks the N5 format'

# In a copy of the sources, so that the checkout keeps its own extension.
coverage:
	scripts/setup.sh test
	scripts/install_servers.sh
	rm -rf build/coverage && mkdir -p build/coverage/build
	git ls-files | xargs cp --parents -t build/coverage
	ln -s ../../servers build/coverage/build/servers
	cd build/coverage && $(CONFIGURE) -B build/release -DCMAKE_BUILD_TYPE=Debug \
	    -DCMAKE_C_FLAGS="-O1 --coverage" -DTENSORLITH_TESTS=ON -DTENSORLITH_PYTHON=ON \
	    -DPython_EXECUTABLE=$(BIN)/python
	cmake --build build/coverage/build/release
	ctest --test-dir build/coverage/build/release -j "$$(nproc)" --output-on-failure
	cd build/coverage && PYTHONPATH=$$PWD/python $(BIN)/pytest -q -n 2 --dist loadfile \
	    --ignore tests/python/test_install.py
	$(BIN)/python build/coverage/scripts/coverage.py build/coverage/build/release

soak:
	scripts/setup.sh test
	$(call build_release,)
	$(BIN)/python tests/python/soak.py

# For some routes only: make check-installs ROUTES="clang aarch64"
check-installs:
	scripts/check_installs.sh $(ROUTES)

# For one fuzzer, or another time: make fuzz FUZZ="zip --seconds 60"
fuzz:
	scripts/setup.sh fuzz
	$(call build_release,)
	$(CONFIGURE) -B build/fuzz -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS=-O1 \
	    -DTENSORLITH_FUZZ=ON -DTENSORLITH_SANITIZE=address,undefined
	cmake --build build/fuzz --target fuzzers
	$(BIN)/python tests/fuzz/run.py $(FUZZ)

bench:
	scripts/setup.sh bench
	scripts/install_zarrs_tools.sh
	scripts/install_servers.sh
	$(call build_release,)
	set -e; for name in $(BENCHMARKS); do echo; echo "== $$name"; PATH="$(BIN):$$PATH" python bench/$$name.py; done

lint:
	scripts/setup.sh lint
	$(call build_release,-DTENSORLITH_TESTS=ON)
	@$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/stubtest --concise tensorlith._native
	$(BIN)/python scripts/check_layers.py
	$(BIN)/python scripts/check_names.py
	@printf '%s\n' $(filter-out src/platform/darwin/%,$(filter %.c,$(C_FILES))) | xargs -P "$$(nproc)" -n 1 clang-tidy --quiet -p build/release

format:
	@$(BIN)/clang-format -i $(C_FILES)
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format --quiet

clean:
	rm -rf build python/tensorlith/*.so
