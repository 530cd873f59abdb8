//! The environment variables: one table, from which they are read, printed and documented.

#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::time::Duration;

#[cfg(test)]
pub(crate) use values::nics;
pub use values::size;
use values::{Parsed, enable, net, switch, time_limit};

use crate::error::{Error, Result};
use crate::trace::Categories;

/// What the environment asks for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// The heap must be able to grow to at least this many bytes.
    pub symmetric_size: usize,
    /// How much of the heap may have huge pages, if not the default.
    pub huge_pages: Option<usize>,
    /// Print the settings at start-up.
    pub info: bool,
    /// Print the version at start-up.
    pub version: bool,
    /// Print what start-up decides, and why an allocation fails.
    pub debug: bool,
    /// Look for the mistakes that cost too much to look for by default.
    pub check: bool,
    /// Which calls to print.
    pub trace: Categories,
    /// Map no other PE's memory.
    pub disable_ipc: bool,
    /// The transport between nodes, unless it is to be chosen.
    pub net: Option<Net>,
    /// The network interfaces to use or to avoid.
    pub iface: Option<String>,
    /// How long another node may be silent, if not the default.
    pub net_timeout: Option<Duration>,
    /// Bind the thread that starts the GPU to the NUMA node closest to it.
    pub gpu_bind: bool,
    /// Whether kernels send through a NIC: one of these, or any if there are none.
    pub gpu_nic: Option<Vec<NicName>>,
    /// What becomes of a wait that does not end.
    pub patience: Patience,
}

/// What becomes of a wait that does not end.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Patience {
    /// The job ends when a wait has lasted this long.
    pub timeout: Option<Duration>,
    /// A deadlock does not end the job.
    pub keep_deadlocks: bool,
}

/// An RDMA device, and perhaps one of its ports, and perhaps one of that port's addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NicName {
    /// Such as `mlx5_0`.
    pub device: String,
    /// Counted from 1.
    pub port: Option<u8>,
    /// An index in the port's table of GIDs.
    pub gid: Option<u8>,
}

/// A transport between nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Net {
    /// The built-in one.
    Tcp,
    /// libfabric.
    Ofi,
}

/// One environment variable.
struct Setting {
    name: &'static str,
    values: &'static str,
    help: &'static str,
    apply: fn(&mut Settings, &str) -> Parsed<()>,
}

const TABLE: &[Setting] = &[
    Setting {
        name: "SHMEM_SYMMETRIC_SIZE",
        values: "size",
        help: "The least address space to reserve for the symmetric heap. Rarely needed: the heap grows by itself.",
        apply: |settings, text| size(text).map(|size| settings.symmetric_size = size),
    },
    Setting {
        name: "SHMEM_INFO",
        values: "any",
        help: "PE 0 prints this table, with the current values, at start-up.",
        apply: |settings, _| enable(&mut settings.info),
    },
    Setting {
        name: "SHMEM_VERSION",
        values: "any",
        help: "PE 0 prints the library's version at start-up.",
        apply: |settings, _| enable(&mut settings.version),
    },
    Setting {
        name: "SHMEM_DEBUG",
        values: "any",
        help: "Each PE prints what start-up decided, and why an allocation failed.",
        apply: |settings, _| enable(&mut settings.debug),
    },
    Setting {
        name: "OXSHMEM_CHECK",
        values: "switch",
        help: "Also catch overruns, use after free, and other mistakes that take time to find.",
        apply: |settings, text| switch(text).map(|on| settings.check = on),
    },
    Setting {
        name: "OXSHMEM_TRACE",
        values: "list",
        help: "Each PE prints its calls in these categories: api, sync, mem, copy, signal, or all.",
        apply: |settings, text| text.parse().map(|categories| settings.trace = categories),
    },
    Setting {
        name: "OXSHMEM_TIMEOUT",
        values: "time",
        help: "A wait this long ends the job and shows what every PE waits for. Kernels need OXSHMEM_DEVICE_CHECK.",
        apply: |settings, text| time_limit(text).map(|limit| settings.patience.timeout = limit),
    },
    Setting {
        name: "OXSHMEM_KEEP_DEADLOCK",
        values: "switch",
        help: "Leave a deadlocked job running, so that a debugger can be attached to it.",
        apply: |settings, text| switch(text).map(|on| settings.patience.keep_deadlocks = on),
    },
    Setting {
        name: "OXSHMEM_HUGE_PAGES",
        values: "switch or size",
        help: "Blocks of 2 MiB or more get huge pages at once, within this much of the heap: by default, 1/8 of a PE's share of memory.",
        apply: |settings, text| {
            let switched = switch(text).map(|on| (!on && !text.is_empty()).then_some(0));
            switched.or_else(|_| size(text).map(Some)).map(|limit| settings.huge_pages = limit)
        },
    },
    Setting {
        name: "OXSHMEM_DISABLE_IPC",
        values: "switch",
        help: "Reach every other PE through the network, even on the same node.",
        apply: |settings, text| switch(text).map(|on| settings.disable_ipc = on),
    },
    Setting {
        name: "OXSHMEM_NET",
        values: "tcp or ofi",
        help: "The transport between nodes. By default it is libfabric (ofi) if that offers RDMA, and otherwise TCP.",
        apply: |settings, text| net(text).map(|net| settings.net = net),
    },
    Setting {
        name: "OXSHMEM_IFACE",
        values: "list",
        help: "The interfaces, addresses or subnets to use between nodes, such as ib0 or 10.1.0.0/16; after ^, to avoid.",
        apply: |settings, text| {
            settings.iface = Some(text.to_owned()).filter(|text| !text.is_empty());
            Ok(())
        },
    },
    Setting {
        name: "OXSHMEM_NET_TIMEOUT",
        values: "time",
        help: "The job ends when another node has not answered for this long: 30 s by default, and never if 0.",
        apply: |settings, text| time_limit(text).map(|limit| settings.net_timeout = limit),
    },
    Setting {
        name: "OXSHMEM_GPU_BIND",
        values: "switch",
        help: "Bind the thread that starts the GPU to the closest NUMA node, within the CPUs that it already has.",
        apply: |settings, text| switch(text).map(|on| settings.gpu_bind = on),
    },
    Setting {
        name: "OXSHMEM_GPU_NIC",
        values: "switch or list",
        help: "Kernels post to the nearest mlx5 NIC, or the nearest of those listed as device[:port[:GID]]. Never run on one.",
        apply: |settings, text| values::nics(text).map(|nics| settings.gpu_nic = nics),
    },
];

/// Prefixes of the variables that the launcher and the test harness pass to PEs.
const INTERNAL: &[&str] = &["OXSHMEM_LAUNCH_", "OXSHMEM_TEST_"];

/// The variables that could be meant for this library.
pub(crate) struct Environment(pub BTreeMap<String, String>);

impl Environment {
    #[cfg(any(test, fuzzing))]
    pub fn names() -> impl Iterator<Item = &'static str> {
        TABLE.iter().map(|setting| setting.name)
    }

    pub fn of_process() -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let all = std::env::vars_os().map(|(name, value)| (text(name), text(value)));
        Self(all.filter(|(name, _)| name.starts_with("SMA_") || name.to_uppercase().contains("SHMEM_")).collect())
    }

    pub fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::default();
        for setting in TABLE {
            if let Some((name, value)) = self.lookup(setting) {
                (setting.apply)(&mut settings, value.trim()).map_err(|expected| Error::Setting {
                    name: name.clone(),
                    value: value.clone(),
                    expected,
                })?;
            }
        }
        Ok(settings)
    }

    /// A line for each variable that looks like one of ours but is not.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let known = |name: &str| {
            TABLE.iter().any(|setting| setting.name == name) || INTERNAL.iter().any(|prefix| name.starts_with(prefix))
        };
        self.0.keys().filter(move |name| name.to_uppercase().starts_with("OXSHMEM_") && !known(name)).map(|name| {
            let typed = name.to_uppercase();
            let stem = |name: &str| name.split_once('_').map_or("", |(_, stem)| stem).to_owned();
            let likeness = |setting: &Setting| strsim::jaro_winkler(&stem(setting.name), &stem(&typed));
            match TABLE.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|best| likeness(best) > 0.7) {
                Some(best) => format!("{name} is not a setting, and is ignored. Did you mean {}?", best.name),
                None => format!("{name} is not a setting, and is ignored. SHMEM_INFO=1 lists the settings."),
            }
        })
    }

    /// What `SHMEM_INFO` prints.
    pub fn info(&self) -> String {
        let row = |setting: &Setting| {
            let value = self.lookup(setting).map_or("not set".into(), |(_, value)| format!("{value:?}"));
            format!("  {} ({}): {value}\n      {}\n", setting.name, setting.values, setting.help)
        };
        TABLE.iter().map(row).collect()
    }

    /// The standard's variables may also be given by their deprecated `SMA_` names.
    fn lookup(&self, setting: &Setting) -> Option<(&String, &String)> {
        let deprecated = || self.0.get_key_value(&format!("SMA_{}", setting.name.strip_prefix("SHMEM_")?));
        self.0.get_key_value(setting.name).or_else(deprecated)
    }
}
