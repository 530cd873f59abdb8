//! Proofs of a job's secret, which do not reveal it: HMAC-SHA-256 over a purpose and a claim.

use hmac_sha256::HMAC;
use socket2::SockAddr;

use crate::error::{Result, cannot};

/// Random bytes known to one job alone.
pub type Secret = [u8; 32];

/// Draws a new secret.
pub fn new_secret() -> Result<Secret> {
    oxshmem_sys::process::random().map_err(cannot("draw the job's secret"))
}

/// Proves `claim` (who connects to whom, and any nonce). A proof for one `purpose` is useless for another.
pub fn prove(secret: &Secret, purpose: &str, claim: &[u8]) -> [u8; 32] {
    HMAC::mac([purpose.as_bytes(), &[0], claim].concat(), secret)
}

/// Checks a proof, in a time that does not depend on where it is wrong.
pub fn verify(secret: &Secret, purpose: &str, claim: &[u8], proof: &[u8; 32]) -> bool {
    let expected = prove(secret, purpose, claim);
    expected.iter().zip(proof).fold(0, |wrong, (a, b)| std::hint::black_box(wrong | (a ^ b))) == 0
}

/// An abstract Unix address: nothing on disk, and no other user can guess it and take it first.
pub(crate) fn socket_name(secret: &Secret, role: &str, index: usize) -> SockAddr {
    let name = to_hex(&prove(secret, role, &index.to_le_bytes())[..16]);
    SockAddr::unix(format!("\0oxshmem-{name}")).expect("the name is shorter than a Unix address")
}

pub(crate) fn to_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(crate) fn from_hex(text: &str) -> Option<Vec<u8>> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok()).collect()
}
