//! A client of the PMI-1 wire protocol, which MPICH's `mpiexec`, `srun --mpi=pmi2` and Flux speak.

use std::env;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsFd, BorrowedFd, RawFd};

use oxshmem_sys::descriptors::copy_inherited;
use oxshmem_sys::process::{Mpi, has_symbol, mpi_state};
use socket2::Socket;

use crate::control::uninterrupted;
use crate::ending;
use crate::foreign::Store;
use crate::proof::{from_hex, to_hex};
use crate::wire::Outgoing;

/// The longest reply. Servers keep to one or a few KiB.
const MAX_LINE: usize = 16 << 10;

pub(crate) struct Client {
    /// A copy of the launcher's socket. MPICH uses and closes the original, between this client's requests.
    socket: Socket,
    store: String,
    value_limit: usize,
}

/// The launcher's socket, if `number` is one.
pub(crate) fn socket(number: RawFd) -> io::Result<Socket> {
    let socket = Socket::from(copy_inherited(number)?);
    socket.r#type().map(|_| socket)
}

impl Client {
    pub fn connect(socket: Socket, rank: usize) -> io::Result<Self> {
        let mut client = Self { socket, store: String::new(), value_limit: 0 };
        // Slurm answers only the first init on a socket, whether that is MPICH's or this one.
        let slurm = env::var_os("SLURM_STEP_NUM_TASKS").is_some() && env::var_os("MPI_LOCALRANKID").is_none();
        if !(slurm && mpi_state() == Mpi::Running) {
            client.ask("cmd=init pmi_version=1 pmi_subversion=1", "cmd")?;
            if slurm && rank == 0 && has_symbol(c"PMPI_Init") {
                ending::print(Some(
                    "oxshmem: PE 0: warning: under srun --mpi=pmi2, an MPI_Init after shmem_init never returns. \
                     Call it first, or use mpiexec.",
                ));
            }
        }
        client.store = client.ask("cmd=get_my_kvsname", "kvsname")?;
        let limit: usize = client.ask("cmd=get_maxes", "vallen_max")?.parse().map_err(io::Error::other)?;
        // A request's whole line must also fit the 1,024 bytes of some servers.
        client.value_limit = limit.min(960usize.saturating_sub(client.store.len())).saturating_sub(1).max(2) / 2;
        Ok(client)
    }

    /// Sends one line, and returns one field of the line that answers it.
    fn ask(&self, request: &str, field: &str) -> io::Result<String> {
        self.send(request)?;
        let mut reply = String::new();
        uninterrupted(|| BufReader::new(&self.socket).take(MAX_LINE as u64 + 1).read_line(&mut reply))?;
        let get = |name: &str| reply.split_whitespace().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        // Only the command is quoted, since a value may be the secret.
        let command = request.split(' ').next().unwrap_or_default();
        if reply.len() > MAX_LINE {
            return Err(io::Error::other(format!("its answer to {command} is longer than {MAX_LINE} bytes")));
        }
        match get(field).filter(|_| get("rc").is_none_or(|code| code == "0")) {
            Some(value) => Ok(value.into()),
            None if reply.is_empty() => Err(io::Error::other(format!("it hung up at {command}"))),
            None => Err(io::Error::other(format!("it refused {command}: {}", get("msg").unwrap_or("no reason given")))),
        }
    }

    fn send(&self, line: &str) -> io::Result<()> {
        Outgoing::bare(format!("{line}\n").into()).write_all(&self.socket)
    }
}

/// Has the launcher end a job that this process has not joined. `mpiexec` would leave the others waiting.
pub(crate) fn abort(socket: &Socket, status: i32) {
    _ = Outgoing::bare(format!("cmd=abort exitcode={status}\n").into()).write_all(socket);
}

impl Store for Client {
    fn value_limit(&self) -> usize {
        self.value_limit
    }

    fn put(&self, key: &str, value: &[u8]) -> io::Result<()> {
        self.ask(&format!("cmd=put kvsname={} key={key} value={}", self.store, to_hex(value)), "rc").map(drop)
    }

    fn fence(&self) -> io::Result<()> {
        self.ask("cmd=barrier_in", "cmd").map(drop)
    }

    fn get(&self, _rank: usize, key: &str) -> io::Result<Vec<u8>> {
        let value = self.ask(&format!("cmd=get kvsname={} key={key}", self.store), "value")?;
        from_hex(&value).ok_or_else(|| io::Error::other(format!("it garbled the value of {key}")))
    }

    fn abort(&self, status: i32) {
        abort(&self.socket, status);
    }

    fn tripwire(&self) -> Option<BorrowedFd<'_>> {
        Some(self.socket.as_fd())
    }

    fn finalize(&self, for_all: bool) {
        // The protocol allows one finalize, and MPICH sends its own.
        if mpi_state() == Mpi::Unused || (for_all && mpi_state() == Mpi::Running) {
            _ = self.ask("cmd=finalize", "cmd");
        }
    }
}
