//! `oxshmem bench copy`: times copies between host and GPU memory, for every NUMA node and GPU.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use oxshmem::raw::gpu::numa::{self, Topology};
use oxshmem::raw::gpu::{Buffer, Context, Copier, Direction, Driver, Method, OwnedStream, Pinned};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Time copies between host and GPU memory, and check the data.
///
/// Each asynchronous copy is timed until it is complete. Pinned memory is timed on every NUMA node. Pageable memory is
/// timed by each of the library's two methods, and by the driver's own; * marks the one that the library takes.
#[derive(Parser)]
#[command(name = "oxshmem bench copy", bin_name = "oxshmem bench copy", no_binary_name = true, verbatim_doc_comment)]
struct Options {
    /// The sizes to time, such as 4k,1M,1G
    #[arg(long, value_delimiter = ',', default_value = "4k,1M,16M,256M", value_parser = size)]
    sizes: Vec<usize>,
    /// How often to time each copy
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
}

fn size(text: &str) -> std::result::Result<usize, &'static str> {
    Some(oxshmem::raw::parse_size(text)?).filter(|&size| size > 0).ok_or("a copy has at least one byte")
}

pub fn main(arguments: &[OsString]) -> ExitCode {
    crate::exit_code("bench copy", run(&Options::parse_from(arguments)))
}

fn run(options: &Options) -> Result<ExitCode> {
    let (devices, topology) = (Driver::get()?.devices()?, Topology::of_machine());
    let mut nodes: Vec<_> = topology.nodes().iter().filter(|node| node.has_memory).map(|node| Some(node.id)).collect();
    if nodes.is_empty() {
        nodes.push(None);
    }
    println!(
        "GPU {:<20} {:>10} {:>30} {:>30}",
        "host memory", "bytes", "to GPU: min, mean us; GB/s", "from GPU: min, mean us; GB/s"
    );
    for device in devices {
        let context = Context::primary(device)?;
        let copier = Copier::new(context, topology.closest_to(&device.pci_address()?).map(|node| node.id))?;
        let stream = OwnedStream::new(context)?;
        for &len in &options.sizes {
            let buffer = Buffer::new(context, len)?;
            let (gpu, mut seed) = (buffer.address(), 0);
            let mut row = |name: &str, host: &mut [u8], method: Option<Method>| {
                // SAFETY: both sides have `len` bytes, and every copy is waited for.
                let copy = |direction, host| unsafe {
                    match (method, direction) {
                        (Some(method), _) => copier.copy(method, direction, gpu, host, len),
                        (None, Direction::ToGpu) => stream.copy(gpu, host, len).and_then(|()| stream.synchronize()),
                        (None, Direction::FromGpu) => stream.copy(host, gpu, len).and_then(|()| stream.synchronize()),
                    }
                };
                seed += 1;
                let [to, from] = round_trip(host, seed, options.repeats, |direction, host| Ok(copy(direction, host)?))?;
                println!("{:<3} {name:<20} {len:>10} {to} {from}", device.index());
                Result::Ok(())
            };
            for &node in &nodes {
                let pinned = Pinned::new(context, len, node)?;
                // SAFETY: it has that many bytes, and nothing else refers to them.
                let host = unsafe { std::slice::from_raw_parts_mut(pinned.as_ptr(), len) };
                // The kernel has the last word on where the pages are.
                let name = numa::node_of(&host[0]).map_or("pinned".into(), |node| format!("pinned, node {node}"));
                row(&name, host, None)?;
            }
            let mut host = vec![0; len];
            let taken = Some(copier.method(host.as_ptr() as usize, len)?);
            let methods =
                [("staged", Some(Method::Staged)), ("in place", Some(Method::PinnedInPlace)), ("driver", None)];
            for (name, method) in methods {
                row(&format!("pageable, {name}{}", if method == taken { " *" } else { "" }), &mut host, method)?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Times copies of new data to the GPU, then back into a cleared buffer, and checks what came back.
fn round_trip(
    host: &mut [u8],
    seed: usize,
    repeats: u32,
    copy: impl Fn(Direction, usize) -> Result<()>,
) -> Result<[String; 2]> {
    let period: Vec<u8> = (0..251).map(|index| ((index + seed) % 251 + 1) as u8).collect();
    let time = |direction, host: &mut [u8]| {
        let (address, len) = (host.as_mut_ptr() as usize, host.len());
        let once = |_| {
            let start = Instant::now();
            copy(direction, address).map(|()| 1e6 * start.elapsed().as_secs_f64())
        };
        // The first copy only warms up.
        let times = &(0..=repeats).map(once).collect::<Result<Vec<_>>>()?[1..];
        let (least, mean) =
            (times.iter().copied().fold(f64::MAX, f64::min), times.iter().sum::<f64>() / f64::from(repeats));
        Result::Ok(format!("{least:>11.1} {mean:>10.1} {:>7.1}", len as f64 / least / 1e3))
    };
    host.chunks_mut(251).for_each(|chunk| chunk.copy_from_slice(&period[..chunk.len()]));
    let to = time(Direction::ToGpu, host)?;
    host.fill(0);
    let from = time(Direction::FromGpu, host)?;
    match host.chunks(251).all(|chunk| period.starts_with(chunk)) {
        true => Ok([to, from]),
        false => Err(format!("a copy of {} bytes came back changed", host.len()).into()),
    }
}
