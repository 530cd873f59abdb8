//! Gives the decoder any bytes as the slots of a ring, and the target's check any bytes as a batch.

use oxshmem_device::SLOT_BYTES;

use super::batch::{Batch, Layout, MAX_HEAD};
use super::request::{self, Access, Action, Bounds, LONGEST, Local, Request, fits};

const HEAP: usize = 3 << 20;
const LANDING: usize = 1 << 10;
const BOUNDS: Bounds =
    Bounds { n_pes: 3, heap: 1 << 32..(1 << 32) + HEAP, landing: 4096..4096 + LANDING, landing_on_host: 1 << 40 };

/// A request is refused, or stays within the heap and the landing cells. Batches of the requests that pass hold every
/// byte of them, and pass their target's check.
pub fn ring(bytes: &[u8]) {
    if let Some((layout, head)) = bytes.split_at_checked(size_of::<Layout>()) {
        _ = bytemuck::pod_read_unaligned::<Layout>(layout).check(head, HEAP);
    }

    let (mut batch, mut rest, mut asked, mut batched) = (Batch::default(), bytes, 0, 0);
    while rest.len() >= SLOT_BYTES {
        let (mut slots, len) = ([0; LONGEST], rest.len().min(request::slots(rest) * SLOT_BYTES));
        slots[..len].copy_from_slice(&rest[..len]);
        rest = &rest[len..];
        let is_early = request::needs_no_doorbell(&slots);
        match request::decode(&slots, u16::from_be_bytes([slots[1], slots[2]]), &BOUNDS) {
            Ok(Request::Access(access)) => {
                // The last segment has the key, unless the data is inline.
                let key = &slots[usize::from(slots[7]) * 16 - 12..][..4];
                assert_within_bounds(access, key == request::key::HOST.to_be_bytes());
                let is_inline = matches!(access.action, Action::WriteInline(_));
                assert!(!is_early || is_inline || key == request::key::LANDING.to_be_bytes());
                asked += access.action.len();
                let mut left = batch.push(access);
                while let Some(access) = left {
                    batched += send(&mut batch);
                    left = batch.push(access);
                }
            }
            Ok(Request::Fence) => batch.fence(),
            Err(what) => assert!(what.starts_with('a') || what.starts_with("request"), "{what}"),
        }
    }
    assert_eq!(batched + if asked > batched { send(&mut batch) } else { 0 }, asked);
}

fn assert_within_bounds(Access { pe, offset, action, .. }: Access, names_host_memory: bool) {
    assert!(pe < BOUNDS.n_pes && fits(offset, action.len(), HEAP));
    if let Action::Write { source: local, .. }
    | Action::Read { dest: local, .. }
    | Action::Atomic { old: Some(local), .. } = action
    {
        assert!(match local {
            Local::Device(address) => fits(address - BOUNDS.heap.start, action.len(), HEAP),
            Local::Host(cell) => names_host_memory || fits(cell - BOUNDS.landing_on_host, action.len(), LANDING),
        });
    }
}

/// Checks a batch as its target would, and returns how many bytes of the heap it touches.
fn send(batch: &mut Batch) -> usize {
    let (layout, mut head) = (batch.layout(), vec![0; MAX_HEAD]);
    batch.write_head(&mut head);
    layout.check(&head, HEAP).unwrap();
    assert!(batch.sources().all(|(part, _)| layout.bulk().start <= part.start && part.end <= layout.bulk().end));
    batch.clear();
    layout.ops(&head).map(|op| op.len as usize).sum()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::mem::{Atomic, AtomicOp, Width};

    /// The slots of a request with this opcode and modifier, whose segments after the first hold `words`.
    fn encode(opcode: u8, modifier: u8, words: &[u64]) -> Vec<u8> {
        let control = [modifier, 0, 7, opcode, 0, 0, 0, 1 + words.len().div_ceil(2) as u8, 0, 0, 0, 8, 0, 0, 0, 0];
        let mut bytes: Vec<_> = control.into_iter().chain(words.iter().flat_map(|word| word.to_be_bytes())).collect();
        bytes.resize(bytes.len().next_multiple_of(SLOT_BYTES), 0);
        bytes
    }

    fn decode(opcode: u8, modifier: u8, words: &[u64], then: impl FnOnce(Result<Action, String>)) {
        let mut bytes = encode(opcode, modifier, words);
        bytes.resize(LONGEST, 0);
        then(request::decode(bytes.first_chunk().unwrap(), 7, &BOUNDS).map(|request| match request {
            Request::Access(access) => access.action,
            Request::Fence => panic!("a fence"),
        }));
    }

    const fn pair(first: u64, second: u64) -> u64 {
        first << 32 | second
    }

    #[test]
    fn each_use_of_the_masks_is_one_of_the_standards_operations() {
        use AtomicOp::*;
        let all = u64::from(u32::MAX);
        for (opcode, modifier, operands, op, operand, compare) in [
            (0x12, 0, &[5, 0][..], Add, 5, 0),
            (0x11, 0, &[6, 5], CompareSwap, 6, 5),
            (0x15, 9, &[5, !0], Xor, 5, 0),
            (0x14, 9, &[5, 0, !0, 0], Swap, 5, 0),
            (0x14, 9, &[0, 0, !5, 0], And, 5, 0),
            (0x14, 9, &[5, 0, 5, 0], Or, 5, 0),
            (0x15, 8, &[pair(5, 0), 0], Add, 5, 0),
            (0x15, 8, &[pair(5, all), 0], Xor, 5, 0),
            (0x14, 8, &[pair(6, 5), !0], CompareSwap, 6, 5),
            (0x14, 8, &[0, pair(all ^ 5, 0)], And, 5, 0),
        ] {
            let width = if modifier == 8 { Width::W32 } else { Width::W64 };
            let words = [&[8, pair(2, 0)], operands, &[pair(width as u64, 3), 4096 + 16]].concat();
            let (atomic, old) = (Atomic { op, width, operand, compare }, Some(Local::Host((1 << 40) + 16)));
            decode(opcode, modifier, &words, |action| assert_eq!(action, Ok(Action::Atomic { atomic, old })));
        }
    }

    #[test]
    fn a_bad_request_is_refused_with_its_cause() {
        let end = HEAP as u64;
        for (opcode, words, cause) in [
            (0x08, &[end - 7, 0, pair(8, 1), 0][..], "past the end of the 3145728 bytes in the GPU heap of PE 0"),
            (0x08, &[!0, 0, pair(8, 1), 0], "past the end"),
            (0x10, &[0, 0, pair(8, 1), end - 7], "in the GPU heap of this PE"),
            (0x08, &[0, pair(3, 0), pair(8, 1), 0], "PE 3, in a job of 3 PEs"),
            (0x10, &[0, 0, pair(8, 3), 4096 + 1017], "which key 3 does not cover"),
            (0x08, &[0, 0, pair(0x8000_000d, 0), 0], "48 bytes, where 64 are needed"),
            (0x12, &[4, 0, 1, 0, pair(8, 3), 4096], "not an aligned word"),
            (0x0a, &[0, 0, 0, 0], "unknown opcode 0x0a"),
        ] {
            decode(opcode, 0, words, |action| assert!(action.as_ref().unwrap_err().contains(cause), "{action:?}"));
        }
    }

    #[test]
    fn a_request_goes_before_its_doorbell_only_when_every_word_has_come_and_it_names_no_buffer() {
        let (put, get) = (&[0, 0, pair(0x8000_0020, 1), 2, 3, 4, 5, 0][..], &[0, 0, pair(8, 3), 4096][..]);
        for (opcode, words) in [(0x08, put), (0x10, get), (0x12, &[0, 0, 1, 0, pair(8, 3), 4096])] {
            let whole = encode(opcode, 0, words);
            assert!(request::needs_no_doorbell(&whole));
            for missing in 0..2 + words.len() {
                let mut part = whole.clone();
                part[8 * missing..][..8].copy_from_slice(&request::BLANK.to_ne_bytes());
                assert!(!request::needs_no_doorbell(&part), "word {missing} of opcode {opcode}");
            }
        }
        for (opcode, key) in [(0x08, 1), (0x08, 2), (0x10, 1), (0x10, 2)] {
            assert!(!request::needs_no_doorbell(&encode(opcode, 0, &[0, 0, pair(8, key), 64])));
        }
    }

    /// Mostly what a request's fields must be to pass, and near the limits.
    fn request() -> impl Strategy<Value = Vec<u8>> {
        let end = HEAP as u64;
        let offset = prop_oneof![(0..9u64).prop_map(|n| 8 * n), 0..99u64, end - 99..end + 2, any::<u64>()];
        let len = prop_oneof![Just(4), Just(8), 0..300u64, 0..end + 2, 0x8000_0000..0x8000_0060u64];
        let address = prop_oneof![0..99u64, 4090..5130u64, any::<u64>()];
        let kind =
            [(0, 0, 0), (8, 0, 0), (8, 0, 0), (0x10, 0, 0), (0x11, 0, 2), (0x12, 0, 2), (0x14, 9, 4), (0x15, 8, 2)];
        let operands = proptest::array::uniform4(prop_oneof![Just(0), Just(!0), any::<u64>()]);
        (proptest::sample::select(kind.to_vec()), offset, 0..4u64, operands, len, 1..5u64, address).prop_map(
            |((opcode, modifier, count), offset, pe, operands, len, key, address)| {
                let mut words = [&[offset, pair(pe, 0)], &operands[..count], &[pair(len, key), address]].concat();
                if len >> 31 == 1 {
                    words.resize(2 + (4 + len as u8 as usize).div_ceil(8), 0);
                }
                encode(opcode, modifier, if opcode == 0 { &[] } else { &words })
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            cases: 512,
            ..Default::default()
        })]

        #[test]
        fn no_request_reaches_outside_its_bounds_or_loses_bytes(requests in proptest::collection::vec(request(), 1..40)) {
            ring(&requests.concat());
        }
    }
}
