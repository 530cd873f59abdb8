//! What is known of one operation, and how that is said.

use std::fmt;

use bytemuck::Contiguous;

/// What an operation does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Contiguous)]
#[repr(u64)]
pub enum Kind {
    /// Writes to a PE.
    Put,
    /// Reads from a PE.
    Get,
    /// An atomic operation.
    Atomic,
    /// A put, and then a signal.
    PutSignal,
    /// A signal alone.
    Signal,
    /// Waits for or tests this PE's variables.
    Wait,
    /// Takes or releases a lock.
    Lock,
    /// A fence or a quiet, or a wait for a stream.
    Order,
    /// A barrier or a sync.
    Barrier,
    /// A collective that moves data.
    Collective,
    /// Allocates or frees.
    Memory,
    /// Makes or destroys a team, starts a GPU, or stops the library.
    Setup,
    /// Starts the library.
    Init,
}

impl Kind {
    /// Whether it can last until another PE acts.
    pub fn waits(self) -> bool {
        self >= Self::Wait
    }
}

/// An operation of the program's.
#[derive(Clone, Copy)]
pub(crate) struct Event {
    pub name: &'static str,
    pub kind: Kind,
    pub bytes: usize,
    address: Option<usize>,
    /// The target's number in the world team, unless the call names none or is wrong.
    pub pe: Option<usize>,
    route: Option<&'static str>,
    /// The size of a collective's team.
    members: Option<usize>,
}

impl Event {
    pub fn new(name: &'static str, kind: Kind) -> Self {
        Self { name, kind, bytes: 0, address: None, pe: None, route: None, members: None }
    }

    pub fn of(self, bytes: usize) -> Self {
        Self { bytes, ..self }
    }

    pub fn at<T>(self, address: *const T) -> Self {
        Self { address: Some(address as usize), ..self }
    }

    pub fn on(self, pe: Option<usize>) -> Self {
        Self { pe, ..self }
    }

    pub fn by(self, route: &'static str) -> Self {
        Self { route: Some(route), ..self }
    }

    pub fn among(self, members: usize) -> Self {
        Self { members: Some(members), ..self }
    }
}

/// Such as "64 bytes at 0x7f00 on PE 1 (mapped)"; empty if there is nothing to say.
impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let parts = [
            (self.bytes > 0).then(|| format!("{} bytes", self.bytes)),
            self.address.map(|address| format!("at {address:#x}")),
            self.pe.map(|pe| format!("on PE {pe}")),
            self.members.map(|count| format!("in a team of {count}")),
            self.route.map(|route| format!("({route})")),
        ];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(" "))
    }
}
