//! Devices and contexts. A primary context's handle is its device's index plus one.

use std::cell::Cell;
use std::ffi::c_char;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use crate::{INVALID_CONTEXT, INVALID_VALUE, NO_DEVICE, OUT_OF_MEMORY, Status, imitates, memory, require, write_text};

thread_local!(static CONTEXT: Cell<usize> = Cell::new(imitates("hip").into()));

/// Set in the handle of a context that was created.
const CREATED: usize = 1 << 8;

/// CUDA's lock of the primary context, if that is the calling thread's.
pub fn lock_context() -> Option<MutexGuard<'static, ()>> {
    static LOCK: Mutex<()> = Mutex::new(());
    (CONTEXT.get() & CREATED == 0 && !imitates("hip")).then(|| LOCK.lock().unwrap())
}

/// CUDA has such a thread, which is never asleep for good.
fn start_event_handler() {
    let handler = || loop {
        std::thread::sleep(Duration::from_millis(100));
    };
    std::thread::Builder::new().name("cuda-EvtHandlr".into()).spawn(handler).unwrap();
}

/// The index of the calling thread's device.
pub fn current() -> Status<i32> {
    (CONTEXT.get() & !CREATED).checked_sub(1).map(|index| index as i32).ok_or(INVALID_CONTEXT)
}

fn visible() -> Vec<u8> {
    std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or("0".into()).split(',').map_while(|n| n.parse().ok()).collect()
}

/// The machine's number for the GPU that has this index in this process.
pub fn number(index: i32) -> Status<u8> {
    visible().get(index as usize).copied().ok_or(INVALID_VALUE)
}

const ISA: &[u8] = b"amdgcn-amd-amdhsa--gfx942:sramecc+:xnack-";

export! {
    cuInit(_flags: u32) {
        require(!imitates("hip") && !visible().is_empty(), NO_DEVICE)?;
        if imitates("cuda-slow") {
            std::thread::sleep(Duration::from_secs(2));
        }
        start_event_handler()
    }
    hipInit(_flags: u32) { require(imitates("hip") && !visible().is_empty(), NO_DEVICE)? }
    cuDriverGetVersion(version: *mut i32) { *version = 13_000 }
    hipRuntimeGetVersion(version: *mut i32) { *version = 60_200_000 }
    cuGetErrorString | hipDrvGetErrorString(code: i32, text: *mut *const c_char) {
        *text = match code {
            OUT_OF_MEMORY => c"out of memory",
            NO_DEVICE => c"no device is detected",
            INVALID_CONTEXT => c"invalid device context",
            _ => c"invalid argument",
        }.as_ptr()
    }
    cuDeviceGetCount | hipGetDeviceCount(count: *mut i32) { *count = visible().len() as i32 }
    cuDeviceGet | hipDeviceGet(device: *mut i32, index: i32) { *device = number(index).and(Ok(index))? }
    cuDeviceGetName | hipDeviceGetName(name: *mut u8, _len: i32, _device: i32) { write_text(name, b"Simulated GPU") }
    cuDeviceGetUuid_v2 | hipDeviceGetUuid(uuid: *mut [u8; 16], device: i32) { *uuid = [number(device)?; 16] }
    cuDeviceGetPCIBusId | hipDeviceGetPCIBusId(bus: *mut u8, _len: i32, device: i32) {
        write_text(bus, format!("FFFF:{:02X}:00.0", number(device)?).as_bytes())
    }
    cuDeviceTotalMem_v2 | hipDeviceTotalMem(bytes: *mut usize, _device: i32) { *bytes = memory::TOTAL }
    cuDeviceCanAccessPeer | hipDeviceCanAccessPeer(can: *mut i32, _device: i32, _peer: i32) { *can = 1 }
    cuDeviceGetAttribute(value: *mut i32, which: i32, device: i32) {
        *value = match which {
            16 => 2,
            75 => 9,
            76 => 0,
            110 | 124 => 1,
            // GPU 7 does not order a NIC's writes.
            118 => if number(device)? == 7 { 0 } else { 100 },
            133 => (!imitates("cuda")).into(),
            _ => Err(INVALID_VALUE)?,
        }
    }
    hipDeviceGetAttribute(value: *mut i32, which: i32, _device: i32) { *value = require(which == 63, INVALID_VALUE).and(Ok(2))? }

    cuDevicePrimaryCtxRetain(context: *mut usize, device: i32) { *context = device as usize + 1 }
    cuCtxCreate_v2(context: *mut usize, _flags: u32, device: i32) {
        *context = CREATED | (device as usize + 1);
        CONTEXT.set(*context)
    }
    cuCtxSetLimit(_which: i32, _value: usize) { current()? }
    cuCtxGetCurrent(context: *mut usize) { *context = CONTEXT.get() }
    cuCtxSetCurrent(context: usize) { CONTEXT.set(context) }
    cuCtxGetDevice | hipGetDevice(device: *mut i32) { *device = current()? }
    cuCtxGetId(context: u64, id: *mut u64) { *id = context }
    hipSetDevice(device: i32) { CONTEXT.set(device as usize + 1) }

    // HSA's agent 0 is the CPU, and agent n + 1 is GPU n.
    hsa_init | hsa_shut_down() {}
    hsa_status_string(_code: i32, text: *mut *const c_char) { *text = c"invalid argument".as_ptr() }
    hsa_iterate_agents(visit: extern "C" fn(u64, usize) -> i32, data: usize) { (0..9).for_each(|agent| _ = visit(agent, data)) }
    hsa_agent_get_info(agent: u64, which: i32, value: *mut u32) {
        *value = match which {
            17 => (agent > 0).into(),
            19 => 1,
            0xA006 => (agent as u32 - 1) << 8,
            0xA00F => 0xffff,
            _ => Err(INVALID_VALUE)?,
        }
    }
    hsa_isa_get_info_alt(_isa: u64, which: i32, value: *mut u32) {
        if which == 0 { *value = ISA.len() as u32 } else { write_text(value.cast(), ISA) }
    }
}
