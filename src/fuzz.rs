//! The bodies of the targets in `.ci/fuzz/`. Each takes any bytes, and panics if a parser mishandles them.

pub use crate::net::fuzz::tcp;
pub use crate::offload::fuzz::ring;
use crate::settings::Environment;

/// Lines of `NAME=value`. A line with no name is tried as the value of every setting.
pub fn settings(bytes: &[u8]) {
    let owned = |name: &str, value: &str| (name.to_owned(), value.to_owned());
    for line in String::from_utf8_lossy(bytes).lines() {
        let variables = match line.split_once('=') {
            Some((name, value)) => vec![owned(name, value), owned(&format!("OXSHMEM_{name}"), value)],
            None => Environment::names().map(|name| owned(name, line)).collect(),
        };
        for (name, value) in variables {
            let environment = Environment([(name.clone(), value)].into());
            match environment.settings() {
                Ok(settings) => assert!(settings.symmetric_size <= 1 << 56),
                Err(error) => assert!(error.to_string().starts_with(&name), "{error}"),
            }
            assert!(environment.warnings().all(|warning| warning.starts_with(&name)));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    /// Mostly what a frame's fields must be to get past the first checks.
    fn frame() -> impl Strategy<Value = Vec<u8>> {
        let len = prop_oneof![Just(0), Just(8), 0..70_000u32];
        let word = prop_oneof![0..17u64, 65_520..65_540u64, (0..17u64).prop_map(u64::wrapping_neg), any::<u64>()];
        ([1..12u8, 0..2u8, 0..8u8, 4..9u8], len, proptest::collection::vec(word, 1..5)).prop_map(
            |(head, len, words)| {
                head.into_iter().chain(len.to_le_bytes()).chain(words.into_iter().flat_map(u64::to_le_bytes)).collect()
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            cases: 2048,
            ..Default::default()
        })]

        #[test]
        fn no_frames_reach_outside_the_segments(frames in proptest::collection::vec(frame(), 1..4)) {
            super::tcp(&frames.concat());
        }

        #[test]
        fn any_setting_is_read_or_refused_by_name(line in "([A-Z_]{0,9}=)?[0-9.e+, -]{0,6}(ms|h|G|api|\\PC){0,3}") {
            super::settings(line.as_bytes());
        }
    }
}
