//! The environment variables: one table, from which they are read, printed and documented.

use std::collections::BTreeMap;
use std::time::Duration;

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

/// The result of reading a value: the error says what was expected.
type Parsed<T> = Result<T, &'static str>;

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
        apply: |settings, text| nics(text).map(|nics| settings.gpu_nic = nics),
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

fn enable(flag: &mut bool) -> Parsed<()> {
    *flag = true;
    Ok(())
}

fn switch(text: &str) -> Parsed<bool> {
    match text.to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" | "" => Ok(false),
        _ => Err("use 1, true, yes or on, or 0, false, no or off"),
    }
}

fn net(text: &str) -> Parsed<Option<Net>> {
    match text.to_lowercase().as_str() {
        "tcp" => Ok(Some(Net::Tcp)),
        "ofi" | "libfabric" => Ok(Some(Net::Ofi)),
        "" | "auto" => Ok(None),
        _ => Err("use tcp or ofi"),
    }
}

/// A switch, or names with commas or spaces between them.
pub(crate) fn nics(text: &str) -> Parsed<Option<Vec<NicName>>> {
    let name = |item: &str| {
        let mut parts = item.splitn(3, ':');
        let device = parts.next().filter(|device| device.starts_with(char::is_alphabetic))?.into();
        let mut number = || parts.next().map(str::parse).transpose().ok();
        Some(NicName { device, port: number()?, gid: number()? })
    };
    match switch(text) {
        Ok(on) => Ok(on.then(Vec::new)),
        Err(_) if text.eq_ignore_ascii_case("auto") => Ok(Some(Vec::new())),
        Err(_) => {
            let names: Option<Vec<_>> = text.split([',', ' ']).filter(|item| !item.is_empty()).map(name).collect();
            names.filter(|names| !names.is_empty()).map(Some).ok_or("use 1 or 0, or devices such as mlx5_0,mlx5_1:1")
        }
    }
}

/// A number and an optional unit. Zero is no limit at all.
fn time_limit(text: &str) -> Parsed<Option<Duration>> {
    const EXPECTED: &str = "use a number of seconds, or one with ms, s, m or h, such as 90 or 1.5m";
    let text = text.to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let seconds = match unit {
        "" if number.is_empty() => return Ok(None),
        "ms" => 0.001,
        "" | "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
        "h" | "hr" | "hour" | "hours" => 3600.0,
        _ => return Err(EXPECTED),
    };
    let limit = Duration::try_from_secs_f64(number.trim().parse::<f64>().map_err(|_| EXPECTED)? * seconds);
    limit.map(|limit| Some(if limit.is_zero() { Duration::MAX } else { limit })).map_err(|_| EXPECTED)
}

/// A number and an optional multiplier, after which the standard says that anything is ignored.
pub fn size(text: &str) -> Parsed<usize> {
    const EXPECTED: &str = "use a number of bytes with an optional k, M, G or T, such as 512M or 1.5G";
    if text.is_empty() {
        return Ok(0);
    }
    let text = text.to_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic() && c != 'e').unwrap_or(text.len()));
    let shift = match unit.chars().next() {
        Some('k') => 10,
        Some('m') => 20,
        Some('g') => 30,
        Some('t') => 40,
        _ if matches!(unit, "" | "b" | "byte" | "bytes") => 0,
        _ => return Err(EXPECTED),
    };
    let bytes = number.trim().parse::<f64>().map_err(|_| EXPECTED)? * (1u64 << shift) as f64;
    match bytes {
        ..0.0 => Err(EXPECTED),
        _ if bytes > (1u64 << 56) as f64 => Err("no address space is that large"),
        _ => Ok(bytes.ceil() as usize),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(variables: &[(&str, &str)]) -> Environment {
        Environment(variables.iter().map(|&(name, value)| (name.into(), value.into())).collect())
    }

    #[test]
    fn sizes_are_read_as_the_standard_and_people_write_them() {
        for (text, bytes) in [
            ("20m", 20_971_520),
            ("3.1M", 3_250_586),
            ("20kk", 20 << 10),
            (".5m", 512 << 10),
            ("1.5G", 3 << 29),
            ("2 GiB", 2 << 30),
            (" 512MB\r", 512 << 20),
            ("1T", 1 << 40),
            ("1e6", 1_000_000),
            ("4096 bytes", 4096),
            ("0", 0),
            ("", 0),
        ] {
            let settings = environment(&[("SHMEM_SYMMETRIC_SIZE", text)]).settings().unwrap();
            assert_eq!(settings.symmetric_size, bytes, "{text:?}");
        }
    }

    #[test]
    fn a_bad_value_is_an_error_that_names_the_variable() {
        for text in ["lots", "-1G", "1,5G", "G", "12X", "nan", "inf", "1e99", "1 000", "0x100"] {
            let error = environment(&[("SMA_SYMMETRIC_SIZE", text)]).settings().unwrap_err().to_string();
            assert!(error.starts_with(&format!("SMA_SYMMETRIC_SIZE={text:?} is not valid")), "{error}");
        }
        let error = environment(&[("OXSHMEM_DISABLE_IPC", "maybe")]).settings().unwrap_err().to_string();
        assert!(error.contains("OXSHMEM_DISABLE_IPC") && error.contains("yes"), "{error}");
    }

    #[test]
    fn the_network_settings_are_read_as_people_write_them() {
        let read = |name, text| environment(&[(name, text)]).settings();
        for (text, seconds) in [("90", 90.0), ("1.5m", 90.0), ("2 S", 2.0), ("500ms", 0.5), ("1h", 3600.0)] {
            assert_eq!(read("OXSHMEM_NET_TIMEOUT", text).unwrap().net_timeout, Some(Duration::from_secs_f64(seconds)));
        }
        assert_eq!(read("OXSHMEM_NET_TIMEOUT", "0").unwrap().net_timeout, Some(Duration::MAX));
        assert!(["-1", "soon", "s", "nan"].iter().all(|text| read("OXSHMEM_NET_TIMEOUT", text).is_err()));
        assert_eq!(read("OXSHMEM_NET", " OFI").unwrap().net, Some(Net::Ofi));
        assert!(read("OXSHMEM_NET", "ucx").unwrap_err().to_string().contains("use tcp or ofi"));
    }

    #[test]
    fn a_nic_is_asked_for_by_a_switch_or_by_name() {
        assert_eq!(["", "0", "Off"].map(nics), [const { Ok(None) }; 3]);
        assert_eq!(["1", "ON", "auto"].map(nics), [const { Ok(Some(Vec::new())) }; 3]);
        let name = |device: &str, port, gid| NicName { device: device.into(), port, gid };
        let names = vec![name("mlx5_0", None, None), name("mlx5_1", Some(2), None), name("ibp3s0", Some(1), Some(3))];
        assert_eq!(nics("mlx5_0,mlx5_1:2, ibp3s0:1:3,"), Ok(Some(names)));
        assert!(
            ["2", ",", "^mlx5_0", "mlx5_0:", "mlx5_0:x", "mlx5_0:1:300", "a:1:2:3"]
                .iter()
                .all(|text| nics(text).is_err())
        );
    }

    #[test]
    fn switches_take_any_case() {
        for (texts, on) in [(["1", "TRUE", "Yes", "on "], true), (["0", "False", "NO", "oFF"], false)] {
            for text in texts {
                assert_eq!(environment(&[("OXSHMEM_DISABLE_IPC", text)]).settings().unwrap().disable_ipc, on);
            }
        }
    }

    #[test]
    fn any_value_enables_the_standards_flags_and_sma_names_are_fallbacks() {
        let variables =
            [("SHMEM_INFO", "0"), ("SMA_DEBUG", ""), ("SHMEM_SYMMETRIC_SIZE", "1k"), ("SMA_SYMMETRIC_SIZE", "junk")];
        let expected = Settings { info: true, debug: true, symmetric_size: 1024, ..Settings::default() };
        assert_eq!(environment(&variables).settings().unwrap(), expected);
    }

    #[test]
    fn an_unknown_name_gets_a_suggestion() {
        let warnings = |name| environment(&[(name, "1")]).warnings().collect::<String>();
        assert!(warnings("OXSHMEM_DISABEL_IPC").ends_with("Did you mean OXSHMEM_DISABLE_IPC?"));
        assert!(warnings("oxshmem_disable_ipc").ends_with("Did you mean OXSHMEM_DISABLE_IPC?"));
        assert!(warnings("OXSHMEM_INFO").ends_with("Did you mean SHMEM_INFO?"));
        assert!(warnings("OXSHMEM_QQQ").ends_with("lists the settings."));
        assert_eq!(warnings("OXSHMEM_DISABLE_IPC") + &warnings("OXSHMEM_LAUNCH_RANK"), "");
    }

    #[test]
    fn the_manual_has_the_table() {
        let rows: String = TABLE.iter().map(|s| format!("| `{}` | {} | {} |\n", s.name, s.values, s.help)).collect();
        assert!(include_str!("../docs/settings.md").contains(&rows), "docs/settings.md should contain:\n{rows}");
    }

    proptest::proptest! {
        #![proptest_config(proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..Default::default()
        })]

        #[test]
        fn no_text_makes_the_size_parser_panic(text in "[0-9.eE+ -]{0,6}\\PC{0,4}") {
            proptest::prop_assert!(size(&text).ok().is_none_or(|bytes| bytes <= 1 << 56));
        }
    }
}
