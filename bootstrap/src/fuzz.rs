//! The bodies of the targets in `.ci/fuzz/`. Each takes any bytes, and panics if a parser mishandles them.

use std::io::ErrorKind;
use std::net::Shutdown;

use socket2::{Domain, Socket, Type};

use crate::control::{self, Order, Report};
use crate::foreign::Store;
use crate::wire::Incoming;
use crate::{UniqueId, introduction, pmi1, rendezvous, tree};

/// A socket from which `messages` can be read, and its other end, which has then finished writing.
fn having_sent<'a>(kind: Type, messages: impl IntoIterator<Item = &'a [u8]>) -> (Socket, Socket) {
    let (near, far) = Socket::pair(Domain::UNIX, kind.nonblocking(), None).unwrap();
    // What does not fit in the socket is left out.
    _ = messages.into_iter().try_for_each(|message| far.send(message).map(drop));
    far.shutdown(Shutdown::Write).unwrap();
    (near, far)
}

/// The bytes as a stream of frames, as each kind of message, and as a unique id.
pub fn messages(bytes: &[u8]) {
    let (socket, _far) = having_sent(Type::STREAM, [bytes]);
    let (mut incoming, mut read) = (Incoming::new(socket), 0);
    let end = loop {
        match incoming.read_frame() {
            Ok(frame) => {
                read += 16 + frame.bytes.len();
                assert!(bytes[..read].ends_with(&frame.bytes));
            }
            Err(error) => break error.kind(),
        }
    };
    assert!(matches!(end, ErrorKind::ConnectionAborted | ErrorKind::InvalidData), "{end}");

    let (socket, _far) = having_sent(Type::SEQPACKET, [bytes; 2]);
    _ = control::receive::<Report>(&socket);
    _ = control::receive::<Order>(&socket);
    _ = postcard::from_bytes::<tree::Word>(bytes);
    _ = postcard::from_bytes::<introduction::Card>(bytes);
    _ = postcard::from_bytes::<rendezvous::Contents>(bytes);
    if let Ok(id) = String::from_utf8_lossy(bytes).parse::<UniqueId>() {
        assert_eq!(id.to_string().parse().ok(), Some(id));
    }
}

/// The lines as a PMI server's replies to a PE that joins, and exchanges a value.
pub fn pmi(bytes: &[u8]) {
    // A server sends each reply only after its request, which packets stand in for.
    let (socket, _far) = having_sent(Type::SEQPACKET, bytes.split_inclusive(|&byte| byte == b'\n').take(8));
    let Ok(client) = pmi1::Client::connect(socket, 0) else { return };
    assert!((1..480).contains(&client.value_limit()));
    let exchange = client.put("key", b"value").and_then(|()| client.fence()).and_then(|()| client.get(0, "key"));
    assert!(exchange.ok().is_none_or(|value| 2 * value.len() < bytes.len()));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_frame_past_the_limit_is_refused_from_its_header() {
        for length in [crate::wire::MAX_FRAME as u64 + 1, 1 << 40, u64::MAX] {
            let (socket, _far) = having_sent(Type::STREAM, [&[0, length].map(u64::to_le_bytes).concat()[..]]);
            let error = Incoming::new(socket).read_frame().err().unwrap();
            assert!(error.to_string().starts_with(&format!("it announced a message of {length} bytes")), "{error}");
        }
    }

    #[test]
    fn a_pmi_reply_that_never_ends_is_refused() {
        let (socket, _far) = having_sent(Type::STREAM, [&b"cmd=response_to_init "[..], &[b'x'; 20_000]]);
        let error = pmi1::Client::connect(socket, 0).err().unwrap();
        assert_eq!(error.to_string(), "its answer to cmd=init is longer than 16384 bytes");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            cases: 1024,
            ..Default::default()
        })]

        #[test]
        fn any_message_is_read_or_refused(
            words in proptest::collection::vec(prop_oneof![0..24u64, any::<u64>()], 0..8),
        ) {
            messages(&Vec::from_iter(words.into_iter().flat_map(u64::to_le_bytes)));
        }

        #[test]
        fn any_pmi_reply_is_read_or_refused(
            replies in "cmd=x\nkvsname=\\PC{0,9}\nvallen_max=[0-9]{0,21}\nrc=[01]\ncmd=x\nvalue=[0-9a-gé+]{0,6}\n?",
        ) {
            pmi(replies.as_bytes());
        }
    }
}
