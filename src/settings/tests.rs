//! Settings as people type them, and the manual's table.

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
        ["2", ",", "^mlx5_0", "mlx5_0:", "mlx5_0:x", "mlx5_0:1:300", "a:1:2:3"].iter().all(|text| nics(text).is_err())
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
    assert!(include_str!("../../docs/settings.md").contains(&rows), "docs/settings.md should contain:\n{rows}");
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
