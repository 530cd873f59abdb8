//! Reads the values of settings, in the forms in which people write them.

use std::time::Duration;

use super::{Net, NicName};

/// The result of reading a value: the error says what was expected.
pub(super) type Parsed<T> = Result<T, &'static str>;

pub(super) fn enable(flag: &mut bool) -> Parsed<()> {
    *flag = true;
    Ok(())
}

pub(super) fn switch(text: &str) -> Parsed<bool> {
    match text.to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" | "" => Ok(false),
        _ => Err("use 1, true, yes or on, or 0, false, no or off"),
    }
}

pub(super) fn net(text: &str) -> Parsed<Option<Net>> {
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
pub(super) fn time_limit(text: &str) -> Parsed<Option<Duration>> {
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
