//! Finds an AMD GPU among HSA's agents, and its target name, which HIP has only in a struct whose layout changes between releases.

use std::ffi::{c_int, c_void};

use super::library::{Library, output, output_text};
use super::table::{self, Hsa, Visitor};
use super::{Error, Result, Vendor};

pub(super) fn library() -> Result<Library> {
    Vendor::Amd.open(&["libhsa-runtime64.so.1"], Some("hsa_status_string"))
}

pub(super) fn load() -> Result<Hsa> {
    Hsa::load(library()?, 0)
}

/// The target name of the GPU at `pci_address`. Indexes would not do, since `HIP_VISIBLE_DEVICES` does not bind HSA.
pub(super) fn arch(pci_address: &str) -> Result<String> {
    let hsa = load()?;
    // SAFETY: HSA counts these calls, so the pair leaves HIP's own use of it alone.
    unsafe {
        hsa.init()?;
        let name = isa_name(&hsa, pci_address);
        hsa.shut_down()?;
        name.map(|name| target(&name).to_owned())
    }
}

fn isa_name(hsa: &Hsa, pci_address: &str) -> Result<String> {
    let agent = gpu_at(hsa, pci_address)?;
    // SAFETY: each out-parameter has the type that hsa.h gives for its attribute.
    unsafe {
        let isa = output(|isa: &mut u64| hsa.agent_info(agent, table::HSA_ISA, (&raw mut *isa).cast()))?;
        let len = output(|len: &mut u32| hsa.isa_info(isa, table::HSA_ISA_NAME_LEN, (&raw mut *len).cast()))?;
        output_text(len as usize + 1, |name| hsa.isa_info(isa, table::HSA_ISA_NAME, name.cast()))
    }
}

/// The handles that `walk` shows to the visitor that it is given, with that visitor's argument.
pub(super) fn handles(walk: impl FnOnce(Visitor, *mut c_void) -> Result<()>) -> Result<Vec<u64>> {
    unsafe extern "C" fn push(handle: u64, handles: *mut c_void) -> c_int {
        // SAFETY: this is the vector passed below, which nothing else uses meanwhile.
        unsafe { (*handles.cast::<Vec<u64>>()).push(handle) };
        0
    }
    output(|handles: &mut Vec<u64>| walk(push, (&raw mut *handles).cast()))
}

/// One of an agent's 32-bit attributes.
fn word(hsa: &Hsa, agent: u64, which: c_int) -> Result<u32> {
    // SAFETY: the callers in this file ask only for attributes of that size.
    output(|value: &mut u32| unsafe { hsa.agent_info(agent, which, (&raw mut *value).cast()) })
}

/// The agents of one kind.
pub(super) fn agents(hsa: &Hsa, kind: u32) -> Result<Vec<u64>> {
    // SAFETY: the visitor and its argument belong together.
    let all = handles(|visit, data| unsafe { hsa.each_agent(visit, data) })?;
    Ok(all.into_iter().filter(|&agent| word(hsa, agent, table::HSA_KIND) == Ok(kind)).collect())
}

/// The agent of the GPU at `pci_address`.
pub(super) fn gpu_at(hsa: &Hsa, pci_address: &str) -> Result<u64> {
    for agent in agents(hsa, table::HSA_KIND_GPU)? {
        if pci_address.starts_with(&slot(word(hsa, agent, table::HSA_DOMAIN)?, word(hsa, agent, table::HSA_BUS)?)) {
            return Ok(agent);
        }
    }
    Err(Error::Load(format!("HSA knows no GPU at {pci_address}: it and HIP may be of different ROCm installations")))
}

/// A PCI address up to its function, which numbers the partitions of one card and which HIP may report as 0.
fn slot(domain: u32, bus_device_function: u32) -> String {
    format!("{domain:04x}:{:02x}:{:02x}.", bus_device_function >> 8 & 0xff, bus_device_function >> 3 & 0x1f)
}

/// An ISA's name without its triple.
fn target(isa: &str) -> &str {
    isa.split_once("--").map_or(isa, |(_, target)| target)
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_agent_is_named_as_hip_and_hiprtc_name_it() {
        assert_eq!(super::slot(1, 0xc3 << 8 | 0x1f << 3 | 2), "0001:c3:1f.");
        assert_eq!(super::target("amdgcn-amd-amdhsa--gfx942:sramecc+:xnack-"), "gfx942:sramecc+:xnack-");
    }
}
