# Short names for everyday commands; meson does the building. `make demo` and `make test`
# install what they need. For the rest, run scripts/setup once first.
#   make test PYTEST_FLAGS='-k drain'    picks end-to-end tests
#   make test-long SUITES=slurm          runs one of the slow suites in tests/long/
#   make fuzz FUZZ_SECONDS=60 FUZZ_TARGETS=c10d    fuzzes one parser, for a minute
#   make simulate SEEDS=50000            runs fewer schedules than 200,000
#   make soak SOAK_FLAGS='--minutes 5'   soaks for less than half an hour
#   make bench BENCH_FLAGS=--json        prints all figures as one JSON object
#   make MESON_FLAGS=-Dwerror=true       sets build options, which then stay set

# With GCC's shared runtimes, UBSan ignores log_path and a daemon's report would go unseen.
SANITIZER_FLAGS := -Dtests=enabled -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1 \
	-Dc_args=-fno-sanitize-recover=all '-Dc_link_args=-static-libasan -static-libubsan'

FUZZER_FLAGS := -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1 \
	'-Dc_args=-fsanitize=fuzzer-no-link -fno-sanitize-recover=all' -Dgloo=disabled -Dnccl=disabled
FUZZ_SECONDS ?= 600

DEMO_FLAGS := -Dtests=disabled -Dgloo=disabled -Dnccl=disabled

# $(call compile,FOLDER,FLAGS OF A NEW FOLDER)
define compile
	@test -f $(1)/build.ninja || meson setup $(1) $(2)
	$(if $(MESON_FLAGS),meson configure $(1) $(MESON_FLAGS))
	meson compile -C $(1)
endef

.PHONY: all all-sanitized test test-long test-all simulate soak lint sanitize fuzz demo bench clean
.NOTPARALLEL:

all:
	$(call compile,build,-Dtests=enabled)

test:
	scripts/setup test
	$(call compile,build,-Dtests=enabled)
	scripts/test build $(PYTEST_FLAGS)

test-long: all
	scripts/test-long build $(SUITES)

test-all: test test-long

SEED ?= 1
SEEDS ?= 200000
simulate:
	@test -f build-sim/build.ninja || meson setup build-sim --buildtype=release -Db_lto=true
	ninja -C build-sim tests/sim/simulator
	G_SLICE=always-malloc build-sim/tests/sim/simulator --seed $(SEED) --count $(SEEDS) --coverage

soak: all
	scripts/with-env build scripts/isolated tests/soak/soak $(SOAK_FLAGS)

lint: all
	scripts/lint build

all-sanitized:
	$(call compile,build-asan,$(SANITIZER_FLAGS))

# Python cannot load a sanitized libmuster, so its ranks take the plain one.
sanitize: all all-sanitized
	MUSTER_LIBRARY="$(CURDIR)/build/client/libmuster.so.0" scripts/sanitize build-asan $(PYTEST_FLAGS)

fuzz:
	@test -f build-fuzz/build.ninja || CC=clang meson setup build-fuzz $(FUZZER_FLAGS)
	scripts/fuzz build-fuzz $(FUZZ_SECONDS) $(FUZZ_TARGETS)

demo:
	scripts/setup demo
	$(call compile,build-demo,$(DEMO_FLAGS))
	scripts/with-env build-demo python examples/demo.py

# The build talks on stderr, so that stdout holds only the results.
bench:
	@$(MAKE) --no-print-directory all >&2
	@bench/peers/setup >&2
	@scripts/with-env build bench/all $(BENCH_FLAGS)

clean:
	rm -rf build build-asan build-demo build-sim build-fuzz
