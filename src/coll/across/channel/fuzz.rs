//! Gives a collective that waits for data and for tickets any bytes as its letters.

use super::{Buf, Channel, DATA, Heading, Letter, Open, READY};
use crate::error::Error;

/// Each letter follows a byte that gives its length, and whose top bit is its sender. Letters are used, kept or refused;
/// and a part is finished only by the one letter that it waits for.
pub fn letters(mut bytes: &[u8]) {
    const UNTOUCHED: u8 = 0xa5;
    let (number, calls) = (3, [[1, 8], [0, 0]].into());
    let mut letters = Vec::new();
    while let Some((&first, rest)) = bytes.split_first() {
        let letter;
        (letter, bytes) = rest.split_at(rest.len().min(usize::from(first & 0x7f)));
        letters.push(Letter { from: usize::from(first >> 7), bytes: letter.into() });
    }
    let bodies_for = |pe, subject| {
        let fits = |letter: &Letter| {
            let (heading, body) = letter.bytes.split_at_checked(size_of::<Heading>())?;
            let Heading { number, call, subject: theirs, tag, .. } = bytemuck::pod_read_unaligned(heading);
            <[u8; 8]>::try_from(body)
                .ok()
                .filter(|_| (letter.from, number, call, theirs, tag) == (pe, 3, [1, 8], subject, 0))
        };
        Vec::from_iter(letters.iter().filter_map(fits))
    };
    let (data, tickets) = (bodies_for(0, DATA), bodies_for(1, READY));

    let (mut memory, mut long, mut sent) = ([UNTOUCHED; 24], [0u8; 1], Vec::new());
    let mut open = vec![
        Open { pe: 0, subject: DATA, tag: 0, buf: Buf::of(&mut memory[8..16]) },
        Open { pe: 1, subject: READY, tag: 0, buf: Buf::of(&mut long) },
    ];
    let outcome =
        Channel::sort(2, (number, &calls), (&mut letters, 0), &mut open, |pe, ticket, _| sent.push((pe, ticket)));
    let still_open = Vec::from_iter(open.into_iter().map(|part| part.subject));

    let received: [u8; 8] = *memory[8..].first_chunk().unwrap();
    assert!(memory[..8].iter().chain(&memory[16..]).all(|&byte| byte == UNTOUCHED));
    assert!(received == [UNTOUCHED; 8] || data.contains(&received));
    assert!(sent.len() <= 1 && sent.iter().all(|&(pe, ticket)| pe == 1 && tickets.contains(&ticket.to_ne_bytes())));
    match outcome {
        Ok(()) => assert_eq!([DATA, READY].map(|it| still_open.contains(&it)), [data.is_empty(), tickets.is_empty()]),
        Err(error) => assert!(matches!(error, Error::Mismatch(_)), "{error}"),
    }
}
