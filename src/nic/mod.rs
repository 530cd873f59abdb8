//! An mlx5 NIC as the consumer of kernels' send rings: for each context, a queue pair to each PE, which the host only
//! sets up.
//!
//! There is one to this PE and to its node's other PEs too, so that a word's NIC applies every atomic on it.

mod choice;
mod connect;
mod lanes;
mod nearest;
mod progress;
mod table;

use std::io::ErrorKind;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub(crate) use choice::Choice;
use connect::{connect, gather};
use lanes::Lanes;
use oxshmem_bootstrap::Bootstrap;
use oxshmem_sys::service;
use oxshmem_sys::verbs::Region;
use table::Table;

use crate::error::{Result, fatal};
use crate::stream::{Consumer, Gpu};
use crate::wait::Backoff;

/// How often the host looks for failures. A kernel that waits for a peer's signal would never see them.
const WATCH_EVERY: Duration = Duration::from_millis(100);

/// How many contexts have queue pairs of their own. All are connected at the start, and each takes 170 KiB of pinned
/// memory, so a larger job has fewer; but the default context never shares.
fn contexts(n_pes: usize) -> usize {
    (256 / n_pes).clamp(2, 8)
}

pub(crate) struct Nic {
    table: Table,
    /// The heap's chunks, in order.
    regions: Mutex<Vec<Region>>,
    /// The thread that looks for failures, until the sender is dropped.
    watcher: Mutex<Option<(Sender<()>, JoinHandle<()>)>>,
    lanes: Arc<Lanes>,
}

impl Nic {
    /// Connects to every PE, all of which call this. Pinned memory is on the NUMA node `node`, and the heap will have
    /// at most `most_chunks`.
    pub fn start(
        gpu: &Gpu,
        job: &mut Bootstrap,
        choice: Choice,
        node: Option<usize>,
        most_chunks: usize,
    ) -> Result<Self> {
        let (name, n_pes) = (choice.to_string(), job.size());
        let open = || -> Result<_, Box<dyn std::error::Error>> {
            let (lanes, queues) = Lanes::open(choice, gpu.context(), node, contexts(n_pes), n_pes)?;
            let (table, lanes) = (Table::new(gpu, queues, n_pes, most_chunks)?, Arc::new(lanes));
            let (watched, (running, stopped)) = (lanes.clone(), mpsc::channel());
            let watch = move || {
                while stopped.recv_timeout(WATCH_EVERY) == Err(RecvTimeoutError::Timeout) {
                    watched
                        .check_device()
                        .and_then(|()| watched.check())
                        .unwrap_or_else(|error| fatal("GPU network", &error));
                }
            };
            let watcher = Some((running, service::spawn("nic", watch)?)).into();
            Ok(Self { table, regions: Mutex::default(), watcher, lanes })
        };
        let nic = open();
        gather(job, nic.as_ref().map(drop).map_err(|error| format!("{name}: {error}")))?;
        let nic = nic.expect("no PE has failed");
        nic.lanes.contexts().try_for_each(|pairs| connect(job, pairs))?;
        Ok(nic)
    }
}

impl Consumer for Nic {
    fn networks(&self) -> (usize, usize) {
        self.table.networks()
    }

    fn extend(&self, gpu: &Gpu, job: &mut Bootstrap, part: Range<usize>, exported: BorrowedFd) -> Result<bool> {
        let region = match self.lanes.register(gpu.segment.base() + part.start, part.start, part.len(), exported) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && part.start > 0 => Ok(None),
            region => region.map(Some).map_err(|error| format!("cannot register the GPU heap: {error}")),
        };
        let keys = gather(job, region.as_ref().map(|region| region.as_ref().map(|region| region.rkey)))?;
        let (Some(keys), Ok(Some(region))) = (keys.into_iter().collect::<Option<Vec<_>>>(), region) else {
            return Ok(false);
        };
        let mut regions = self.regions.lock().unwrap();
        self.table.set_chunk(gpu, regions.len(), part.end, region.lkey, &keys)?;
        regions.push(region);
        Ok(true)
    }

    fn quiet(&self) -> Result<()> {
        for lane in self.lanes.progress() {
            let (goal, mut backoff) = (lane.rung(), Backoff::default());
            while !lane.has_reached(goal) {
                if let Some(pause) = backoff.snooze() {
                    self.lanes.check()?;
                    thread::sleep(pause);
                }
            }
        }
        Ok(())
    }

    fn stop(&self) {
        if let Some((running, watcher)) = self.watcher.lock().unwrap().take() {
            drop(running);
            watcher.join().expect("a panic ends the job");
        }
    }
}

impl Drop for Nic {
    fn drop(&mut self) {
        self.stop();
    }
}
