//! What the doctor finds on this machine, through the calls that a job's start makes, and what it advises.

use std::env;
use std::path::PathBuf;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use oxshmem::raw::gpu::{Compiler, Driver};
use oxshmem_sys::{capacity, fabric, interfaces, pmix};

use super::{Report, fact, heading};
use crate::run::mpirun;

pub(super) fn all(report: &mut Report) {
    let machine = crate::info::machine().unwrap_or_else(|cause| format!("The machine cannot be described: {cause}"));
    println!("{}", machine.trim_end().replace('\n', "\n  "));
    gpus(report);
    launchers(report);
    network(report);
    limits(report);
}

fn gpus(report: &mut Report) {
    let Ok(driver) = Driver::get() else { return };
    report.advice.extend(Compiler::load(driver.vendor()).err().map(|cause| cause.to_string()));
    if driver.devices().is_ok_and(|gpus| gpus.iter().any(|gpu| !gpu.overlaps_processes())) {
        let advice = "If PEs will share a GPU and their kernels wait for each other, start MPS first: nvidia-cuda-mps-control -d";
        report.advice.push(advice.into());
    }
}

fn launchers(report: &mut Report) {
    heading("Launchers and compilers");
    let me = env::current_exe().unwrap_or_default();
    let (directory, mut strangers) = (me.parent().unwrap_or(&me).display(), Vec::new());
    for name in ["oshrun", "oshcc"] {
        match in_path(name) {
            Some(path) if path.canonicalize().is_ok_and(|path| path == me) => fact(name, &path.display().to_string()),
            found => {
                strangers.push(name);
                fact(
                    name,
                    &found.map_or("not in PATH".into(), |path| format!("{}, which is not this one", path.display())),
                );
            }
        }
    }
    match crate::cc::prefix() {
        Err(cause) => report.advice.push(format!("For C programs: {cause}")),
        Ok(_) if strangers.is_empty() => {}
        Ok(_) => report.advice.push(format!("Put {directory} first in PATH, for {}.", strangers.join(" and "))),
    }

    let (mpirun, srun, pmix) = (mpirun::dialect(), in_path("srun"), pmix::probe());
    let found = in_path("mpirun").map(|path| match mpirun {
        Ok(mpirun::Dialect::OpenMpi) => format!("{}: Open MPI's, joined through PMIx", path.display()),
        Ok(mpirun::Dialect::Hydra) => format!("{}: MPICH's, joined through PMI-1", path.display()),
        Err(_) => format!("{}: neither Open MPI's nor MPICH's; it must offer PMIx or PMI-1", path.display()),
    });
    fact("mpirun", &found.unwrap_or("not in PATH; only jobs on several hosts need it, or srun".into()));
    let slurm = srun.as_ref().map(|path| format!("{}: use --mpi=pmix or --mpi=pmi2", path.display()));
    fact("srun", &slurm.unwrap_or("not in PATH".into()));
    fact("libpmix", if pmix.is_ok() { "found" } else { "not found" });
    if let (Err(cause), Ok(mpirun::Dialect::OpenMpi)) = (pmix, mpirun) {
        report.advice.push(format!("For jobs under this mpirun: {cause}"));
    }
}

fn network(report: &mut Report) {
    heading("Network");
    match interfaces::candidates(env::var("OXSHMEM_IFACE").ok().as_deref()) {
        Ok(all) => {
            let names = all.iter().map(|it| format!("{} ({}/{})", it.name, it.address, it.prefix));
            fact("interfaces", &format!("{}, in order of preference", Vec::from_iter(names).join(", ")));
            if all.iter().all(|it| it.address.is_loopback()) {
                report.advice.push("Jobs on several hosts need an interface other than loopback.".into());
            }
        }
        Err(cause) => fact("interfaces", &cause.to_string()),
    }
    let has_device = fabric::has_rdma_device();
    fact("RDMA device", if has_device { "found" } else { "none" });
    let offers = fabric::offers().map(|offers| Vec::from_iter(offers.into_iter().map(|offer| offer.provider)));
    let providers =
        offers.as_ref().map(|names| std::collections::BTreeSet::from_iter(names.iter().map(String::as_str)));
    match providers {
        Ok(names) if names.is_empty() => fact("libfabric", "no provider has messages, RMA and atomics"),
        Ok(names) => fact("libfabric", &Vec::from_iter(names).join(", ")),
        Err(cause) => fact("libfabric", &cause.to_string()),
    }
    if has_device && !offers.is_ok_and(|names| names.iter().any(|name| oxshmem::raw::RDMA.contains(&&**name))) {
        let advice = "The RDMA device is idle: install libfabric (libfabric1) with its provider, check FI_PROVIDER, and \
                      bring the device's link up.";
        report.advice.push(advice.into());
    }
}

fn limits(report: &mut Report) {
    heading("Limits");
    if let (Ok(cpus), Ok(memory)) = (capacity::allowed_cpus(), capacity::available_memory()) {
        fact("processors", &crate::info::ranges(&cpus));
        fact("available memory", &size(memory as u64));
    }
    let soft = |resource| getrlimit(resource).ok().map(|(soft, _)| soft).filter(|&limit| limit != RLIM_INFINITY);
    let pinned = fabric::has_rdma_device().then_some("an RDMA device pins the whole heap");
    for (subject, resource, flag, reason) in [
        ("address space", Resource::RLIMIT_AS, 'v', Some("a PE maps the heaps of all PEs on its node")),
        ("file size", Resource::RLIMIT_FSIZE, 'f', Some("the heap is shared memory, which counts as a file")),
        ("locked memory", Resource::RLIMIT_MEMLOCK, 'l', pinned),
    ] {
        fact(subject, &soft(resource).map_or("unlimited".into(), size));
        let advice = reason.filter(|_| soft(resource).is_some());
        report.advice.extend(advice.map(|reason| format!("Run ulimit -{flag} unlimited: {reason}.")));
    }
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        fact("open files", &format!("{soft} for each PE, and {hard} for oshrun"));
        if soft < 1024 {
            report.advice.push("Raise ulimit -n: a PE needs a descriptor for each PE that it reaches by TCP.".into());
        }
    }
}

fn in_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|directory| directory.join(program)).find(|path| path.is_file())
}

pub fn size(bytes: u64) -> String {
    let unit = (bytes.max(1).ilog2() / 10).min(4);
    format!("{:.1} {}", bytes as f64 / (1u64 << (10 * unit)) as f64, ["B", "KiB", "MiB", "GiB", "TiB"][unit as usize])
}
