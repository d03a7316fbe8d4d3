# Each target first installs the Debian packages that it lacks; packages/ lists them.
BUILD ?= build
PREFIX ?= /usr/local
PACKAGE_DIR ?= $(BUILD)

TALLY = $(abspath $(BUILD))/tally
PYTHON = /usr/bin/python3

.PHONY: all test test-conda test-sanitized test-compilers lint demo bench install package clean
.NOTPARALLEL:

all:
	@scripts/install-packages packages/build.txt
	@test -f $(BUILD)/build.ninja || cmake -S . -B $(BUILD) -G Ninja
	@cmake --build $(BUILD)

test:
	@scripts/install-packages packages/build.txt packages/test.txt
	@cmake -S . -B $(BUILD) -G Ninja -DTALLY_TESTS=ON
	@cmake --build $(BUILD)
	ctest --test-dir $(BUILD) --output-on-failure --parallel $$(nproc)
	TALLY=$(TALLY) $(PYTHON) -m pytest -q -n $$(nproc) -m 'not conda' tests/e2e

# Debian 12 has neither DuckDB nor a recent QEMU, nor an installer for conda-forge.
test-conda: all
	@scripts/install-packages packages/test.txt
	TALLY=$(TALLY) $(PYTHON) -m pytest -q -n $$(nproc) -m conda tests/e2e

# The unit tests, and the tests of all that reads a profile or a binary, under ASan and UBSan.
test-sanitized: all
	@scripts/install-packages packages/test.txt
	@scripts/test-sanitized $(BUILD)

# It takes too long for CI. Run it before a release.
test-compilers:
	@scripts/install-packages packages/build.txt packages/test.txt
	@cmake -S . -B $(BUILD)/compilers -G Ninja -DTALLY_TESTS=ON -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON >/dev/null
	$(PYTHON) scripts/check_compilers.py $(BUILD)/compilers

lint:
	@scripts/install-packages packages/build.txt packages/test.txt packages/lint.txt
	@scripts/lint $(BUILD)/lint

demo: all
	@demo/run $(BUILD)/tally

bench: all
	@scripts/install-packages packages/test.txt packages/bench.txt
	TALLY=$(TALLY) $(PYTHON) bench/record.py
	TALLY=$(TALLY) $(PYTHON) bench/metrics.py
	TALLY=$(TALLY) $(PYTHON) bench/prediction.py

# A manifest left by `sudo make install` could not be written again by the folder's owner.
install: all
	@rm -f $(BUILD)/install_manifest.txt
	DESTDIR="$(DESTDIR)" cmake --install $(BUILD) --prefix "$(PREFIX)" --strip

package: all
	@umask 022 && cpack --config $(BUILD)/CPackConfig.cmake -B $(abspath $(PACKAGE_DIR))

clean:
	rm -rf $(BUILD)
