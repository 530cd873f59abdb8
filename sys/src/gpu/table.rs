//! Every function, constant and struct of CUDA, HIP, HSA and their compilers that the library uses.
//!
//! Names are written `CUDA's | HIP's`. The tests in `headers` check all of them against the vendors' headers.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::Result;
use super::library::{Library, functions};

/// An opaque handle, or an address on a device.
pub(super) type Handle = *mut c_void;

functions! {
    /// What both drivers offer in the same form.
    struct Shared {
        init = cuInit | hipInit (flags: c_uint);
        version = cuDriverGetVersion | hipRuntimeGetVersion (version: *mut c_int);
        device_count = cuDeviceGetCount | hipGetDeviceCount (count: *mut c_int);
        device_get = cuDeviceGet | hipDeviceGet (device: *mut c_int, index: c_int);
        device_name = cuDeviceGetName | hipDeviceGetName (name: *mut c_char, len: c_int, device: c_int);
        device_uuid = cuDeviceGetUuid_v2 | hipDeviceGetUuid (uuid: *mut [u8; 16], device: c_int);
        device_bus = cuDeviceGetPCIBusId | hipDeviceGetPCIBusId (bus: *mut c_char, len: c_int, device: c_int);
        device_memory = cuDeviceTotalMem_v2 | hipDeviceTotalMem (bytes: *mut usize, device: c_int);
        device_attribute = cuDeviceGetAttribute | hipDeviceGetAttribute (value: *mut c_int, which: c_int, device: c_int);
        device_reaches = cuDeviceCanAccessPeer | hipDeviceCanAccessPeer (can: *mut c_int, device: c_int, peer: c_int);
        synchronize = cuCtxSynchronize | hipDeviceSynchronize ();

        memory_info = cuMemGetInfo_v2 | hipMemGetInfo (free: *mut usize, total: *mut usize);
        allocate = cuMemAlloc_v2 | hipMalloc (address: *mut Handle, len: usize);
        free = cuMemFree_v2 | hipFree (address: Handle);
        granularity = cuMemGetAllocationGranularity | hipMemGetAllocationGranularity
            (bytes: *mut usize, properties: *const ChunkProperties, which: c_int);
        reserve = cuMemAddressReserve | hipMemAddressReserve
            (address: *mut Handle, len: usize, align: usize, hint: Handle, flags: u64);
        unreserve = cuMemAddressFree | hipMemAddressFree (address: Handle, len: usize);
        chunk_create = cuMemCreate | hipMemCreate
            (chunk: *mut Handle, len: usize, properties: *const ChunkProperties, flags: u64);
        chunk_release = cuMemRelease | hipMemRelease (chunk: Handle);
        chunk_export = cuMemExportToShareableHandle | hipMemExportToShareableHandle
            (fd: *mut c_void, chunk: Handle, kind: c_int, flags: u64);
        chunk_import = cuMemImportFromShareableHandle | hipMemImportFromShareableHandle
            (chunk: *mut Handle, fd: *mut c_void, kind: c_int);
        map = cuMemMap | hipMemMap (address: Handle, len: usize, offset: usize, chunk: Handle, flags: u64);
        unmap = cuMemUnmap | hipMemUnmap (address: Handle, len: usize);
        set_access = cuMemSetAccess | hipMemSetAccess (address: Handle, len: usize, access: *const Access, count: usize);
        host_register = cuMemHostRegister_v2 | hipHostRegister (address: *mut c_void, len: usize, flags: c_uint);
        host_unregister = cuMemHostUnregister | hipHostUnregister (address: *mut c_void);
        host_on_device = cuMemHostGetDevicePointer_v2 | hipHostGetDevicePointer
            (device: *mut Handle, host: *mut c_void, flags: c_uint);
        pointer_attributes = cuPointerGetAttributes | hipDrvPointerGetAttributes
            (count: c_uint, which: *mut c_int, values: *mut *mut c_void, address: Handle);
        fill = cuMemsetD8Async | hipMemsetD8Async (dest: Handle, byte: u8, len: usize, stream: Handle);

        stream_create = cuStreamCreate | hipStreamCreateWithFlags (stream: *mut Handle, flags: c_uint);
        stream_create_urgent = cuStreamCreateWithPriority | hipStreamCreateWithPriority
            (stream: *mut Handle, flags: c_uint, priority: c_int);
        stream_destroy = cuStreamDestroy_v2 | hipStreamDestroy (stream: Handle);
        stream_query = cuStreamQuery | hipStreamQuery (stream: Handle);
        stream_synchronize = cuStreamSynchronize | hipStreamSynchronize (stream: Handle);
        event_create = cuEventCreate | hipEventCreateWithFlags (event: *mut Handle, flags: c_uint);
        event_destroy = cuEventDestroy_v2 | hipEventDestroy (event: Handle);
        event_record = cuEventRecord | hipEventRecord (event: Handle, stream: Handle);
        event_query = cuEventQuery | hipEventQuery (event: Handle);
        event_synchronize = cuEventSynchronize | hipEventSynchronize (event: Handle);
        capture_mode = cuThreadExchangeStreamCaptureMode | hipThreadExchangeStreamCaptureMode (mode: *mut c_int);
        capture_status = cuStreamIsCapturing | hipStreamIsCapturing (stream: Handle, status: *mut c_int);
        capture_begin = cuStreamBeginCapture_v2 | hipStreamBeginCapture (stream: Handle, mode: c_int);
        capture_end = cuStreamEndCapture | hipStreamEndCapture (stream: Handle, graph: *mut Handle);
        graph_destroy = cuGraphDestroy | hipGraphDestroy (graph: Handle);
        graph_instantiate = cuGraphInstantiateWithFlags | hipGraphInstantiateWithFlags
            (instance: *mut Handle, graph: Handle, flags: u64);
        instance_launch = cuGraphLaunch | hipGraphLaunch (instance: Handle, stream: Handle);
        instance_destroy = cuGraphExecDestroy | hipGraphExecDestroy (instance: Handle);

        module_load = cuModuleLoadData | hipModuleLoadData (module: *mut Handle, image: *const c_void);
        module_unload = cuModuleUnload | hipModuleUnload (module: Handle);
        module_function = cuModuleGetFunction | hipModuleGetFunction
            (function: *mut Handle, module: Handle, name: *const c_char);
        occupancy = cuOccupancyMaxActiveBlocksPerMultiprocessor | hipModuleOccupancyMaxActiveBlocksPerMultiprocessor
            (blocks: *mut c_int, function: Handle, threads: c_int, shared: usize);
        launch = cuLaunchKernel | hipModuleLaunchKernel (
            function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
            block_z: c_uint, shared: c_uint, stream: Handle, arguments: *mut *mut c_void, extra: *mut *mut c_void
        );
        launch_together = cuLaunchCooperativeKernel | hipModuleLaunchCooperativeKernel (
            function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint,
            block_z: c_uint, shared: c_uint, stream: Handle, arguments: *mut *mut c_void
        );
    }
}

functions! {
    /// CUDA has contexts, and waits that occupy no multiprocessor.
    struct CudaOnly {
        primary_context = cuDevicePrimaryCtxRetain (context: *mut Handle, device: c_int);
        create_context = cuCtxCreate_v2 (context: *mut Handle, flags: c_uint, device: c_int);
        set_limit = cuCtxSetLimit (which: c_int, value: usize);
        get_context = cuCtxGetCurrent (context: *mut Handle);
        set_context = cuCtxSetCurrent (context: Handle);
        context_device = cuCtxGetDevice (device: *mut c_int);
        context_id = cuCtxGetId (context: Handle, id: *mut u64);
        copy = cuMemcpyAsync (dest: Handle, source: Handle, len: usize, stream: Handle);
        memory_ops = cuStreamBatchMemOp_v2 (stream: Handle, count: c_uint, ops: *mut MemoryOpParams, flags: c_uint);
    }
}

functions! {
    /// What drivers have since CUDA 13.
    struct CudaRecent {
        copy_all = cuMemcpyBatchAsync_v2 (
            dests: *mut usize, sources: *mut usize, lens: *mut usize, count: usize, attributes: *mut CopyAttributes,
            first_copies: *mut usize, n_attributes: usize, stream: Handle
        );
    }
}

functions! {
    /// What CUDA adds for a NIC.
    struct CudaDirect {
        export = cuMemGetHandleForAddressRange (fd: *mut c_void, address: Handle, len: usize, kind: c_int, flags: u64);
    }
}

functions! {
    /// HIP has a current device in place of contexts.
    struct HipOnly {
        get_device = hipGetDevice (device: *mut c_int);
        set_device = hipSetDevice (device: c_int);
        copy = hipMemcpyAsync (dest: Handle, source: Handle, len: usize, kind: c_int, stream: Handle);
    }
}

functions! {
    /// The run-time compilers.
    struct Rtc {
        version = nvrtcVersion | hiprtcVersion (major: *mut c_int, minor: *mut c_int);
        create = nvrtcCreateProgram | hiprtcCreateProgram (
            program: *mut Handle, source: *const c_char, name: *const c_char, count: c_int,
            headers: *const *const c_char, names: *const *const c_char
        );
        destroy = nvrtcDestroyProgram | hiprtcDestroyProgram (program: *mut Handle);
        compile = nvrtcCompileProgram | hiprtcCompileProgram
            (program: Handle, count: c_int, options: *const *const c_char);
        log_len = nvrtcGetProgramLogSize | hiprtcGetProgramLogSize (program: Handle, len: *mut usize);
        log = nvrtcGetProgramLog | hiprtcGetProgramLog (program: Handle, log: *mut c_char);
        code_len = nvrtcGetCUBINSize | hiprtcGetCodeSize (program: Handle, len: *mut usize);
        code = nvrtcGetCUBIN | hiprtcGetCode (program: Handle, code: *mut c_char);
    }
}

/// Called by HSA with each agent or pool; a status other than 0 ends the walk.
pub(super) type Visitor = unsafe extern "C" fn(agent: u64, data: *mut c_void) -> c_int;

functions! {
    /// The layer beneath HIP.
    struct Hsa {
        init = hsa_init ();
        shut_down = hsa_shut_down ();
        each_agent = hsa_iterate_agents (visit: Visitor, data: *mut c_void);
        agent_info = hsa_agent_get_info (agent: u64, which: c_int, value: *mut c_void);
        isa_info = hsa_isa_get_info_alt (isa: u64, which: c_int, value: *mut c_void);
    }
}

functions! {
    /// What HSA adds for a NIC.
    struct HsaDirect {
        each_pool = hsa_amd_agent_iterate_memory_pools (agent: u64, visit: Visitor, data: *mut c_void);
        pool_info = hsa_amd_memory_pool_get_info (pool: u64, which: c_int, value: *mut c_void);
        lock = hsa_amd_memory_lock_to_pool
            (host: *mut c_void, len: usize, agents: *mut u64, count: c_int, pool: u64, flags: u32, device: *mut Handle);
        unlock = hsa_amd_memory_unlock (host: *mut c_void);
    }
}

/// Declares constants, each with its name in every header that has it.
macro_rules! constants {
    ($($constant:ident: $type:ty = $value:expr, $($name:ident)|+;)*) => {
        $(pub(super) const $constant: $type = $value;)*
        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&[&str], i64)] = &[$((&[$(stringify!($name)),+], $constant as i64),)*];
    };
}

constants! {
    INVALID_VALUE: c_int = 1, CUDA_ERROR_INVALID_VALUE | hipErrorInvalidValue;
    OUT_OF_MEMORY: c_int = 2, CUDA_ERROR_OUT_OF_MEMORY | hipErrorOutOfMemory;
    NOT_READY: c_int = 600, CUDA_ERROR_NOT_READY | hipErrorNotReady;
    CHUNK_PINNED: c_int = 1, CU_MEM_ALLOCATION_TYPE_PINNED | hipMemAllocationTypePinned;
    HANDLE_FD: c_int = 1, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR | hipMemHandleTypePosixFileDescriptor;
    LOCATION_DEVICE: c_int = 1, CU_MEM_LOCATION_TYPE_DEVICE | hipMemLocationTypeDevice;
    READ_WRITE: c_int = 3, CU_MEM_ACCESS_FLAGS_PROT_READWRITE | hipMemAccessFlagsProtReadWrite;
    RECOMMENDED: c_int = 1, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED | hipMemAllocationGranularityRecommended;
    REGISTER_PORTABLE: c_uint = 1, CU_MEMHOSTREGISTER_PORTABLE | hipHostRegisterPortable;
    REGISTER_MAPPED: c_uint = 2, CU_MEMHOSTREGISTER_DEVICEMAP | hipHostRegisterMapped;
    POINTER_TYPE: c_int = 2, CU_POINTER_ATTRIBUTE_MEMORY_TYPE | HIP_POINTER_ATTRIBUTE_MEMORY_TYPE;
    POINTER_IS_MANAGED: c_int = 8, CU_POINTER_ATTRIBUTE_IS_MANAGED | HIP_POINTER_ATTRIBUTE_IS_MANAGED;
    MEMORY_HOST: c_uint = 1, CU_MEMORYTYPE_HOST | hipMemoryTypeHost;
    STREAM_NON_BLOCKING: c_uint = 1, CU_STREAM_NON_BLOCKING | hipStreamNonBlocking;
    EVENT_UNTIMED: c_uint = 2, CU_EVENT_DISABLE_TIMING | hipEventDisableTiming;
    NOT_CAPTURING: c_int = 0, CU_STREAM_CAPTURE_STATUS_NONE | hipStreamCaptureStatusNone;
    CAPTURE_RELAXED: c_int = 2, CU_STREAM_CAPTURE_MODE_RELAXED | hipStreamCaptureModeRelaxed;

    CUDA_MULTIPROCESSORS: c_int = 16, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
    CUDA_MAJOR: c_int = 75, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    CUDA_MINOR: c_int = 76, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR;
    CUDA_MPS: c_int = 133, CU_DEVICE_ATTRIBUTE_MPS_ENABLED;
    CUDA_DMABUF: c_int = 124, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED;
    CUDA_NIC_CHUNKS: c_int = 110, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED;
    CUDA_NIC_ORDERING: c_int = 118, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING;
    CUDA_NIC_ORDERED: usize = 100, CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
    CUDA_HANDLE_DMABUF: c_int = 1, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
    CUDA_REGISTER_IO: c_uint = 4, CU_MEMHOSTREGISTER_IOMEMORY;
    CUDA_STACK_SIZE: c_int = 0, CU_LIMIT_STACK_SIZE;
    CUDA_COPY_IN_STREAM_ORDER: c_int = 1, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    CUDA_COPY_BESIDE_KERNELS: c_uint = 1, CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE;
    CUDA_OP_WRITE_32: c_int = 2, CU_STREAM_MEM_OP_WRITE_VALUE_32;
    CUDA_OP_WAIT: c_int = 4, CU_STREAM_MEM_OP_WAIT_VALUE_64;
    CUDA_OP_WRITE: c_int = 5, CU_STREAM_MEM_OP_WRITE_VALUE_64;
    CUDA_WAIT_AT_LEAST: c_uint = 0, CU_STREAM_WAIT_VALUE_GEQ;
    CUDA_WAIT_EQUAL: c_uint = 1, CU_STREAM_WAIT_VALUE_EQ;
    CUDA_WAIT_ANY_BIT: c_uint = 2, CU_STREAM_WAIT_VALUE_AND;

    HIP_MULTIPROCESSORS: c_int = 63, hipDeviceAttributeMultiprocessorCount;
    HIP_COPY_INFERRED: c_int = 4, hipMemcpyDefault;
    HIP_CHUNK_UNCACHED: c_int = 0x4000_0000, hipMemAllocationTypeUncached;

    HSA_KIND: c_int = 17, HSA_AGENT_INFO_DEVICE;
    HSA_KIND_CPU: u32 = 0, HSA_DEVICE_TYPE_CPU;
    HSA_KIND_GPU: u32 = 1, HSA_DEVICE_TYPE_GPU;
    HSA_ISA: c_int = 19, HSA_AGENT_INFO_ISA;
    HSA_BUS: c_int = 0xA006, HSA_AMD_AGENT_INFO_BDFID;
    HSA_DOMAIN: c_int = 0xA00F, HSA_AMD_AGENT_INFO_DOMAIN;
    HSA_ISA_NAME_LEN: c_int = 0, HSA_ISA_INFO_NAME_LENGTH;
    HSA_ISA_NAME: c_int = 1, HSA_ISA_INFO_NAME;
    HSA_POOL_FLAGS: c_int = 1, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS;
    HSA_POOL_FINE: u32 = 2, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED;
}

/// `HIP_VERSION` of ROCm 7.1, which has uncached chunks, and imports a descriptor by value as CUDA does.
pub(super) const ROCM_7_1: c_int = 70_100_000;

/// `CUmemAllocationProp | hipMemAllocationProp`
#[repr(C)]
pub(super) struct ChunkProperties {
    pub kind: c_int,
    pub handle_kind: c_int,
    pub location_kind: c_int,
    pub device: c_int,
    pub windows_only: usize,
    pub compression: u8,
    pub for_nic: u8,
    pub reserved: [u8; 6],
}

/// `CUmemAccessDesc | hipMemAccessDesc`
#[repr(C)]
pub(super) struct Access {
    pub location_kind: c_int,
    pub device: c_int,
    pub flags: c_int,
}

/// `CUmemcpyAttributes`
#[repr(C)]
pub(super) struct CopyAttributes {
    pub order: c_int,
    pub hints: [c_int; 4],
    pub flags: c_uint,
}

/// `CUstreamBatchMemOpParams`, as a wait or a write, which are laid out alike.
#[repr(C)]
pub(super) struct MemoryOpParams {
    pub operation: c_int,
    pub address: usize,
    pub value: u64,
    pub flags: c_uint,
    pub reserved: [u64; 2],
}
