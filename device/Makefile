# Builds the GPU examples, tests and benchmark against an installed oxshmem. docs/device.md has the commands.

OXSHMEM ?= ../target/release/tree
BUILD   ?= ../target/device
# For AMD: make GPUCC='hipcc -x hip' ARCH=--offload-arch=gfx942 RPATH=-Wl,-rpath,
GPUCC   ?= nvcc
ARCH    ?= -arch=native
RPATH   ?= -Xlinker=-rpath=

COMPILE = $(GPUCC) -O2 -std=c++17 $(ARCH) $(GPUFLAGS)
LINK    = -I$(OXSHMEM)/include -L$(OXSHMEM)/lib -loxshmem $(RPATH)$(abspath $(OXSHMEM))/lib
HEADERS = $(wildcard examples/*.h bench/*.h tests/*.h tests/kernels/*.h $(OXSHMEM)/include/shmem_device/*.h)

vpath %.cu examples bench tests

.PHONY: programs test compare
programs: $(addprefix $(BUILD)/,jacobi experts bench remote on_gpu)

$(BUILD)/%: %.cu $(HEADERS) | $(BUILD)
	$(COMPILE) $< $(LINK) -o $@

$(BUILD)/on_gpu_checked: on_gpu.cu $(HEADERS) | $(BUILD)
	$(COMPILE) -DOXSHMEM_DEVICE_CHECK $< $(LINK) -o $@

# NVSHMEM is the folder that holds its include/ and lib/.
$(BUILD)/bench_nvshmem: bench.cu $(HEADERS) | $(BUILD)
	$(COMPILE) -rdc=true -DNVSHMEM -I$(NVSHMEM)/include $< -L$(NVSHMEM)/lib -lnvshmem_device \
	    -l:libnvshmem_host.so.3 $(RPATH)$(abspath $(NVSHMEM))/lib -o $@

$(BUILD):
	mkdir -p $@

# With one GPU for several PEs, run these two through with-mps.sh.
test: programs $(BUILD)/on_gpu_checked
	tests/on_gpu.sh $(OXSHMEM)/bin/oshrun $(BUILD)

compare: $(BUILD)/bench $(BUILD)/bench_nvshmem
	bench/compare.sh $(OXSHMEM)/bin/oshrun $(BUILD)
