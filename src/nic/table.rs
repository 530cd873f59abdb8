//! The records in device memory through which kernels find the NIC's rings and the heap's keys.

use oxshmem_device::{Chunk, MAX_INLINE_BYTES, Mark, Network, Queue};
use oxshmem_sys::gpu::Buffer;

use crate::error::Result;
use crate::stream::Gpu;

/// A NIC whose 64-bit atomics follow the host's byte order still answers the 32-bit ones big-endian.
const BIG_ENDIAN_REPLIES: u32 = 2;

pub(super) struct Table {
    networks: Buffer,
    contexts: usize,
    /// There is room from the start for every chunk and its keys, because running kernels hold these addresses.
    chunks: Buffer,
    keys: Buffer,
    most_chunks: usize,
    _records: [Buffer; 2],
}

impl Table {
    /// A table of `queues`, `n_pes` for each context, and of no chunks yet.
    pub fn new(gpu: &Gpu, mut queues: Vec<Queue>, n_pes: usize, most_chunks: usize) -> Result<Self> {
        let (contexts, depth) = (queues.len() / n_pes, queues[0].depth as usize);
        let marks = gpu.upload(&vec![Mark::default(); queues.len() * depth])?;
        for (index, queue) in queues.iter_mut().enumerate() {
            queue.marks = (marks.address() + index * depth * size_of::<Mark>()) as u64;
        }
        // An empty entry ends the chunks.
        let (queues, chunks) = (gpu.upload(&queues)?, gpu.upload(&vec![Chunk::default(); most_chunks + 1])?);
        let keys = Buffer::new(gpu.context(), most_chunks * n_pes * size_of::<u32>())?;
        let networks = Buffer::new(gpu.context(), contexts * size_of::<Network>())?;
        let record = |context: usize| Network {
            queues: (queues.address() + context * n_pes * size_of::<Queue>()) as u64,
            chunks: chunks.address() as u64,
            world: networks.address() as u64,
            n_queues: n_pes as u32,
            global_key: 0,
            inline_bytes: MAX_INLINE_BYTES as u32,
            big_endian_replies: BIG_ENDIAN_REPLIES,
            ..gpu.network_template()
        };
        gpu.write_records(networks.address(), &Vec::from_iter((0..contexts).map(record)))?;
        Ok(Self { networks, contexts, chunks, keys, most_chunks, _records: [queues, marks] })
    }

    /// The address of the contexts' records, and their number.
    pub fn networks(&self) -> (usize, usize) {
        (self.networks.address(), self.contexts)
    }

    /// Describes the chunk with that `index`, given each PE's key for it.
    pub fn set_chunk(&self, gpu: &Gpu, index: usize, end: usize, lkey: u32, keys: &[u32]) -> Result<()> {
        assert!(index < self.most_chunks, "the heap has no more chunks than steps");
        let rkeys = self.keys.address() + index * size_of_val(keys);
        gpu.write_records(rkeys, keys)?;
        let chunk = Chunk { end: end as u64, rkeys: rkeys as u64, lkey, unused: 0 };
        gpu.write_records(self.chunks.address() + index * size_of::<Chunk>(), &[chunk])
    }
}
