//! Asks HSA for an AMD GPU's target name, which HIP has only in a struct whose layout changes between releases.

use std::ffi::{c_int, c_void};

use super::library::{output, output_text};
use super::table::{self, Hsa};
use super::{Error, Result, Vendor};

pub(super) fn load() -> Result<Hsa> {
    Hsa::load(Vendor::Amd.open(&["libhsa-runtime64.so.1"], Some("hsa_status_string"))?, 0)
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
    unsafe extern "C" fn push(agent: u64, agents: *mut c_void) -> c_int {
        // SAFETY: this is the vector passed below, which nothing else uses meanwhile.
        unsafe { (*agents.cast::<Vec<u64>>()).push(agent) };
        0
    }
    // SAFETY: each out-parameter has the type that hsa.h gives for its attribute.
    unsafe {
        let agents = output(|agents: &mut Vec<u64>| hsa.each_agent(push, (&raw mut *agents).cast()))?;
        for agent in agents {
            let word = |which| output(|value: &mut u32| hsa.agent_info(agent, which, (&raw mut *value).cast()));
            if word(table::HSA_KIND)? == table::HSA_KIND_GPU
                && pci_address.starts_with(&slot(word(table::HSA_DOMAIN)?, word(table::HSA_BUS)?))
            {
                let isa = output(|isa: &mut u64| hsa.agent_info(agent, table::HSA_ISA, (&raw mut *isa).cast()))?;
                let len = output(|len: &mut u32| hsa.isa_info(isa, table::HSA_ISA_NAME_LEN, (&raw mut *len).cast()))?;
                return output_text(len as usize + 1, |name| hsa.isa_info(isa, table::HSA_ISA_NAME, name.cast()));
            }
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
