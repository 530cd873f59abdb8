//! `oxshmem info`: this machine's NUMA nodes and GPUs, and in a job the route from each PE to each other.

use std::ffi::OsString;
use std::fmt::Write;
use std::process::ExitCode;

use clap::Parser;
use oxshmem::Shmem;
use oxshmem::raw::Runtime;
use oxshmem::raw::gpu::numa::Topology;
use oxshmem::raw::gpu::{Device, Driver};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Show this machine's NUMA nodes and GPUs.
///
/// Under a launcher, also show each PE's GPU and its route to every PE:
/// oshrun -np 4 oxshmem info
#[derive(Parser)]
#[command(name = "oxshmem info", bin_name = "oxshmem info", no_binary_name = true, verbatim_doc_comment)]
struct Options {}

pub fn main(arguments: Vec<OsString>) -> ExitCode {
    Options::parse_from(arguments);
    crate::exit_code("info", run())
}

fn run() -> Result<ExitCode> {
    let shmem = oxshmem::init()?;
    let mut text = if shmem.my_pe() == 0 { machine()? } else { String::new() };
    if shmem.n_pes() > 1 {
        text += &routes(&shmem)?;
    }
    // PE 0 prints it all, since a launcher keeps no order among PEs' lines.
    let total = shmem.world().reduce_value(oxshmem::Sum, text.len());
    let (mine, all) = (shmem.alloc::<u8>(total)?, shmem.alloc::<u8>(total)?);
    shmem.put(&mine[..text.len()], text.as_bytes(), shmem.my_pe());
    shmem.world().collect(&all, &mine[..text.len()]);
    if shmem.my_pe() == 0 {
        print!("{}", String::from_utf8(all.to_vec())?);
    }
    Ok(ExitCode::SUCCESS)
}

pub fn machine() -> Result<String> {
    let (topology, mut text) = (Topology::of_machine(), format!("oxshmem {}\n", oxshmem::VERSION));
    for node in topology.nodes() {
        let memory = if node.has_memory { "" } else { "; no memory" };
        writeln!(text, "NUMA node {}: CPUs {}; distances {:?}{memory}", node.id, ranges(&node.cpus), node.distances)?;
    }
    let driver = match Driver::get() {
        Ok(driver) => driver,
        Err(cause) => return Ok(text + &format!("GPUs: {cause}\n")),
    };
    writeln!(text, "GPU driver: {}", driver.name())?;
    let devices = driver.devices()?;
    for &gpu in &devices {
        let (bus, gib) = (gpu.pci_address()?, gpu.memory()? as f64 / (1 << 30) as f64);
        let node = topology.closest_to(&bus).map_or("not known".into(), |node| node.id.to_string());
        let is_peer = |other: &&Device| other.index() != gpu.index() && gpu.reaches(**other) == Ok(true);
        let peers: Vec<_> = devices.iter().filter(is_peer).map(|other| other.index()).collect();
        let sharing = if gpu.overlaps_processes() { "run at once" } else { "take turns (no MPS)" };
        writeln!(text, "GPU {}: {}, {}, {gib:.1} GiB", gpu.index(), gpu.name()?, gpu.arch()?)?;
        writeln!(text, "  UUID {}; PCI {bus}; closest NUMA node {node}", uuid(gpu)?)?;
        writeln!(text, "  peer access to GPUs: {}; kernels of several processes {sharing}", ranges(&peers))?;
    }
    Ok(text)
}

fn routes(shmem: &Shmem) -> Result<String> {
    let (me, runtime) = (shmem.my_pe(), Runtime::init()?);
    let split = |test: &dyn Fn(&usize) -> bool| (0..shmem.n_pes()).partition::<Vec<_>, _>(test);
    let (mapped, far) = split(&|&pe| shmem.world().translate(pe, shmem.shared()).is_some());
    let mut text = format!("PE {me}: host memory mapped: {}; by network: {}\n", ranges(&mapped), ranges(&far));
    match runtime.start_gpu(None) {
        Ok(gpu) => {
            let ((mapped, far), device) =
                (split(&|&pe| gpu.maps(pe).is_ok_and(|mapped| mapped)), gpu.context().device());
            let waits = if gpu.sharing().overlap { "in kernels" } else { "by stream memory operations" };
            writeln!(text, "PE {me}: GPU {} ({}), which waits {waits}", device.index(), uuid(device)?)?;
            let others = if runtime.network().is_some() { "by network" } else { "out of reach" };
            writeln!(text, "PE {me}: GPU memory mapped: {}; {others}: {}", ranges(&mapped), ranges(&far))?;
        }
        // PE 0 has said so for its machine.
        Err(_) if Driver::get().is_err() => {}
        Err(cause) => writeln!(text, "PE {me}: {cause}")?,
    }
    Ok(text)
}

/// As nvidia-smi writes it.
fn uuid(gpu: Device) -> Result<String> {
    let hex = format!("{:032x}", u128::from_be_bytes(gpu.uuid()?));
    Ok([0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]).join("-"))
}

/// Sorted numbers as "0-3,8", or "none".
pub fn ranges(numbers: &[usize]) -> String {
    let run = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<_> = numbers.chunk_by(|a, b| a + 1 == *b).map(run).collect();
    if runs.is_empty() { "none".into() } else { runs.join(",") }
}
