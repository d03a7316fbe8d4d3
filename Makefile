BUILD ?= build

.PHONY: all test clean

all:
	@scripts/install-packages packages/build*.txt
	@test -f $(BUILD)/build.ninja || cmake -S . -B $(BUILD) -G Ninja
	@cmake --build $(BUILD)

test:
	@scripts/install-packages packages/build*.txt packages/test*.txt
	@cmake -S . -B $(BUILD) -G Ninja -DTALLY_TESTS=ON
	@cmake --build $(BUILD)
	ctest --test-dir $(BUILD) --output-on-failure --parallel $$(nproc)
	TALLY=$(abspath $(BUILD))/tally /usr/bin/python3 -m pytest -q -n $$(nproc) tests/e2e

clean:
	rm -rf $(BUILD)
