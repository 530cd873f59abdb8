# Builds, tests and installs oxshmem. docs/install.md describes the targets and the variables.

PREFIX  ?= /usr/local
PROFILE ?= release
NP      ?= 4
CARGO   ?= cargo
CARGOFLAGS ?=
STRIP   ?= strip
CARGO_TARGET_DIR ?= target

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
# Programs inline the layout of the library's records, which may change with each minor version.
SONAME  := liboxshmem.so.$(basename $(VERSION))
OUTPUT  := $(CARGO_TARGET_DIR)/$(CARGO_BUILD_TARGET:%=%/)$(PROFILE:dev=debug)
# A complete installation, which `make install` copies.
TREE    := $(OUTPUT)/tree
SOURCES := Makefile Cargo.toml Cargo.lock \
           $(shell find src sys bootstrap launcher capi device -name '.?*' -prune -o -name tests -prune -o -print)

# Recipes get this from the environment, so that it may hold any character. Not every shell expands the ~ in PREFIX=~/x.
export INSTALL_ROOT = $(DESTDIR)$(if $(filter ~/%,$(firstword $(PREFIX))),$(subst ~/,$(HOME)/,$(PREFIX)),$(PREFIX))
export CARGO_TARGET_DIR

.PHONY: all run test test-gpu test-verbs test-aarch64 soak compare compare-net compare-apps install uninstall dist distcheck clean

all: $(TREE).done

# Cargo compiles a library in a way that depends on what else is asked for. So this asks for all that `make` does.
run:
	$(CARGO) build --profile $(PROFILE) $(CARGOFLAGS) --lib --bins --example jacobi
	$(OUTPUT)/oxshmem run -np $(NP) $(OUTPUT)/examples/jacobi

test:
	$(CARGO) test --workspace
	$(CARGO) test $(OPTIMIZED:%=--config profile.dev.package.oxshmem.%) --test guards

# Instruction counts need this one crate optimized, which is much quicker than a release build.
OPTIMIZED := opt-level=3 debug-assertions=false overflow-checks=false debug=false

# Needs a GPU. On NVIDIA's, the host side is tested without MPS and then with it.
test-gpu: all
	CARGO=$(CARGO) tests/gpu/build.sh $(PROFILE) $(TREE) $(OUTPUT)/gpu-tests
	tests/gpu/run.sh $(TREE)/bin/oshrun $(OUTPUT)/gpu-tests
	$(if $(WITH_MPS),$(WITH_MPS) tests/gpu/run.sh $(TREE)/bin/oshrun $(OUTPUT)/gpu-tests)
	$(WITH_MPS) $(MAKE) -C device test OXSHMEM=$(abspath $(TREE)) BUILD=$(abspath $(OUTPUT))/device

test-gpu: WITH_MPS = $(shell command -v nvidia-cuda-mps-control >/dev/null && echo device/with-mps.sh)

# Runs in an emulated guest with a Soft-RoCE device, whose memory is too small to pin 4 GiB.
ON_SOFT_ROCE = $(CARGO) test --release --config 'target."cfg(unix)".runner = "tests/soft-roce.sh"' -p oxshmem
test-verbs:
	OXSHMEM_TEST_ROUTES=verbs,ipc+verbs $(ON_SOFT_ROCE) \
	    --test rma --test atomics --test collectives -- --test-threads 1 --skip past_4_gib $(TESTS)
	$(ON_SOFT_ROCE) --lib -- --test-threads 1 --ignored nic::connect

# The host library, without the tests that need a GPU's driver, MPI or the programs of the build machine.
test-aarch64:
	tests/aarch64.sh -p oxshmem -p oxshmem-bootstrap -p oxshmem-job -p oxshmem-sys --lib \
	    $(patsubst tests/%.rs,--test %,$(wildcard tests/*.rs)) -- $(TESTS)
	tests/aarch64.sh --test from_c -- \
	    $(or $(TESTS),$(addsuffix ::,examples lifecycle mistakes operations profiler routines statics trace))

soak:
	OXSHMEM_TEST_SOAK=1 $(CARGO) test --release --test from_c soak:: -- --test-threads 1 --nocapture
	OXSHMEM_TEST_SOAK=1 $(CARGO) test --release -p oxshmem --test gpu killed_at_any_moment

# These run on 2 PEs unless NP is given.
COMPARE = NP=$(if $(filter file,$(origin NP)),2,$(NP)) benches/$1/compare $(TREE) $(TESTS)
compare: all
	$(call COMPARE,host)
compare-net: all
	$(call COMPARE,net)
compare-apps: all
	$(call COMPARE,apps)

# The tree is a real target, so that `sudo make install` after `make` needs no cargo. The library takes its own copy of
# the unwinder, which only prints backtraces, so that C programs need not load one.
$(TREE).done: $(SOURCES)
	@mkdir -p $(OUTPUT)
	$(CARGO) build --profile $(PROFILE) $(CARGOFLAGS) --message-format json-render-diagnostics >$(TREE).json
	rm -rf $(TREE) && mkdir -p $(TREE)/bin $(TREE)/lib/pkgconfig $(TREE)/lib/cmake/oxshmem
	cp $(OUTPUT)/oxshmem $(TREE)/bin
	for name in oshrun oshcc oshc++; do ln -s oxshmem $(TREE)/bin/$$name; done
	cp $(OUTPUT)/liboxshmem_capi.a $(TREE)/lib/liboxshmem.a
	$(if $(filter release,$(PROFILE)),$(STRIP) --strip-debug -R .llvmbc -R .llvmcmd $(TREE)/lib/liboxshmem.a)
	generated=$$(sed -n '/oxshmem-capi@/s/.*"out_dir":"\([^"]*\)".*/\1/p' $(TREE).json) && \
	cp -R "$$generated/include" $(TREE) && \
	$(CC) -shared -o $(TREE)/lib/$(SONAME) -Wl,-soname,$(SONAME),--gc-sections,-z,defs,-z,nodelete,-z,relro \
	    -Xlinker --version-script="$$generated/exports.map" -u pshmem_init $(TREE)/lib/liboxshmem.a \
	    $(LDFLAGS) -fuse-ld=bfd -Wl,-T,capi/package/order.ld -static-libgcc -pthread -ldl -lm
	ln -s $(SONAME) $(TREE)/lib/liboxshmem.so
	cp -R device/shmem_device.h device/shmem_device $(TREE)/include
	sed 's/@VERSION@/$(VERSION)/' capi/package/oxshmem.pc.in >$(TREE)/lib/pkgconfig/oxshmem.pc
	sed 's/@VERSION@/$(VERSION)/' capi/package/oxshmem-config-version.cmake.in \
	    >$(TREE)/lib/cmake/oxshmem/oxshmem-config-version.cmake
	cp capi/package/oxshmem-config.cmake $(TREE)/lib/cmake/oxshmem
	chmod -R a+rX $(TREE)
	touch -r $(TREE).json $@

# Files are replaced, not overwritten, so jobs that are running keep theirs.
install: all
	umask 022 && for part in bin include lib; do \
	    mkdir -p "$$INSTALL_ROOT/$$part" && cp -RP --remove-destination $(TREE)/$$part/. "$$INSTALL_ROOT/$$part/" || exit; \
	done

uninstall: all
	find $(TREE) ! -type d -printf '%P\n' | while read -r file; do rm -f "$$INSTALL_ROOT/$$file"; done

dist:
	git archive --prefix=oxshmem-$(VERSION)/ -o oxshmem-$(VERSION).tar.gz HEAD

distcheck: dist
	.ci/distcheck oxshmem-$(VERSION).tar.gz

clean:
	$(CARGO) clean
