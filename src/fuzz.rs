//! The bodies of the targets in `.ci/fuzz/`. Each takes any bytes, and panics if a parser mishandles them.

pub use crate::coll::fuzz::letters;
pub use crate::net::envelope;
pub use crate::net::fuzz::{greeting, tcp};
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

    /// Mostly a heading of the call that the body is in, with or without a word of data.
    fn letter() -> impl Strategy<Value = Vec<u8>> {
        let mostly = |word| prop_oneof![8 => Just(word), 1 => 0..20u64, 1 => any::<u64>()];
        let len = prop_oneof![8 => Just(56), 1 => 0..57u8];
        ((mostly(3), mostly(1), mostly(8), 0..4u64, mostly(0), mostly(u64::MAX)), len, 0..2u8).prop_map(
            |(words, len, pe)| {
                let words = [0, words.0, words.1, words.2, words.3, words.4, words.5];
                [pe << 7 | len]
                    .into_iter()
                    .chain(words.into_iter().flat_map(u64::to_ne_bytes).take(len.into()))
                    .collect()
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
        fn no_greeting_gets_in_without_the_secret(
            step in 8..90u8,
            pes in [0..3u32, 0..2u32],
            rest in proptest::collection::vec(any::<u8>(), 0..80),
        ) {
            super::greeting(&[&[step][..], b"oxshmem1", pes.map(u32::to_le_bytes).as_flattened(), &rest].concat());
        }

        #[test]
        fn an_envelope_opens_only_as_it_was_sealed(pe in 0..6u32, rest in proptest::collection::vec(any::<u8>(), 0..24)) {
            super::envelope(&[&pe.to_le_bytes()[..], &rest].concat());
        }

        #[test]
        fn a_collective_takes_only_the_letters_that_it_waits_for(letters in proptest::collection::vec(letter(), 0..5)) {
            super::letters(&letters.concat());
        }

        #[test]
        fn any_setting_is_read_or_refused_by_name(line in "([A-Z_]{0,9}=)?[0-9.e+, -]{0,6}(ms|h|G|api|\\PC){0,3}") {
            super::settings(line.as_bytes());
        }
    }
}
