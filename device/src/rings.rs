//! The Rust side of `shmem_device/rings.h`: the records through which kernels reach PEs that are not mapped.
//!
//! A kernel writes requests into a send ring in the format of mlx5 NICs, for such a NIC or a host thread to carry out.
//! Every address here is the device's.

/// The size of a ring's slot, and of a completion.
pub const SLOT_BYTES: usize = 64;
/// The fewest slots that hold the requests of a GPU's widest warp with room to spare.
pub const MIN_DEPTH: usize = 256;
/// The most slots among which a completion's 16-bit index is never ambiguous.
pub const MAX_DEPTH: usize = 1 << 14;
/// The most data that a kernel puts inside one request.
pub const MAX_INLINE_BYTES: usize = 88;
/// The offset in a completion of the byte that says why a request failed.
pub const COMPLETION_SYNDROME: usize = 55;
/// The offset in a completion of its [`completion_word`].
pub const COMPLETION_WORD: usize = 60;

/// The requests that kernels make, by the values of `MLX5_OPCODE_*`.
#[allow(missing_docs, reason = "mlx5dv.h has the same names")]
pub mod opcode {
    pub const NOP: u8 = 0x00;
    pub const RDMA_WRITE: u8 = 0x08;
    pub const RDMA_READ: u8 = 0x10;
    pub const ATOMIC_CS: u8 = 0x11;
    pub const ATOMIC_FA: u8 = 0x12;
    pub const ATOMIC_MASKED_CS: u8 = 0x14;
    pub const ATOMIC_MASKED_FA: u8 = 0x15;
}

/// What a completion says, by the values of `MLX5_CQE_*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Outcome {
    /// The request and all before it are complete.
    Done = 0,
    /// The request failed.
    Failed = 13,
    /// Nothing has completed yet.
    Nothing = 15,
}

/// The last four bytes of a completion, which speaks of the request that starts at slot `index`.
pub fn completion_word(index: u16, outcome: Outcome) -> u32 {
    let [high, low] = index.to_be_bytes();
    u32::from_ne_bytes([high, low, 0, (outcome as u8) << 4])
}

/// `oxshmem_device_peer`: where one PE is.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Peer {
    /// From this PE's heap to its mapping of the peer's, or [`UNMAPPED`](Self::UNMAPPED).
    pub distance: i64,
    /// The first of the consecutive world PEs around the peer that all map each other.
    pub node_first: i32,
    /// The last of them.
    pub node_last: i32,
}

impl Peer {
    /// No distance between two heaps is odd.
    pub const UNMAPPED: i64 = 1;

    /// The record of each world PE. PEs with equal `nodes` map each other; `distance` answers for this PE.
    ///
    /// Those that this PE maps then come again, each as a node of its own so that the record names it. A team that is
    /// not evenly spaced in the world is evenly spaced among these.
    pub fn table<N: PartialEq>(nodes: &[N], distance: impl Fn(usize) -> Option<i64>) -> Vec<Self> {
        let mut table = Vec::with_capacity(nodes.len());
        for node in nodes.chunk_by(N::eq) {
            let pes = table.len()..table.len() + node.len();
            let (node_first, node_last) = (pes.start as i32, pes.end as i32 - 1);
            table.extend(pes.map(|pe| Self {
                distance: distance(pe).unwrap_or(Self::UNMAPPED),
                node_first,
                node_last,
            }));
        }
        let named = |pe: usize, distance| Self { distance, node_first: pe as i32, node_last: pe as i32 };
        table.extend((0..nodes.len()).filter_map(|pe| Some(named(pe, distance(pe)?))));
        table
    }
}

/// `oxshmem_device_network`: the rings of one context.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Network {
    /// The array of [`Queue`]s. World PE `p` is reached through number `p % n_queues`.
    pub queues: u64,
    /// The array of [`Chunk`]s.
    pub chunks: u64,
    /// The default context's record, which may be this one.
    pub world: u64,
    /// As in [`Context`](crate::Context). Calls that are not inlined take this record alone.
    pub heap: u64,
    /// As in [`Context`](crate::Context).
    pub heap_stride: u64,
    /// As in [`Context`](crate::Context).
    pub error: u64,
    /// As in [`Context`](crate::Context).
    pub timeout_ns: u64,
    /// At least 1.
    pub n_queues: u32,
    /// The local key of global memory outside the heap, or 0 if the consumer cannot reach it.
    pub global_key: u32,
    /// Up to this many bytes, a put's data travels in the ring.
    pub inline_bytes: u32,
    /// The atomics whose old values land big-endian: 1 for the plain ones, 2 for masked 32-bit, 4 for masked 64-bit.
    pub big_endian_replies: u32,
}

/// `oxshmem::Chunk`: a part of the heap with one key on each PE. Requests name its bytes by their offsets in the heap.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Chunk {
    /// The offset at which the next chunk starts.
    pub end: u64,
    /// The array of every world PE's `u32` key, or 0 if a PE's key is its number.
    pub rkeys: u64,
    /// This PE's key.
    pub lkey: u32,
    /// Zero.
    pub unused: u32,
}

/// `oxshmem::Mark`: what kernels tell each other about a slot.
pub type Mark = [u64; 2];

/// `oxshmem::Queue`: one send ring and its completions. The record itself must be in device memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Queue {
    /// `depth` slots.
    pub ring: u64,
    /// The doorbell record: two big-endian `u32`s, of which the second is the next slot's index, cut to 16 bits.
    pub record: u64,
    /// The NIC's doorbell register, or 0 for a consumer that polls the record.
    pub doorbell: u64,
    /// `n_completions` completions, which the consumer overwrites in any order. They start as [`Outcome::Nothing`].
    pub completions: u64,
    /// `depth + 1` cells of `landing_bytes`, for what is fetched. The last takes the values that nobody wants.
    pub landing: u64,
    /// `depth` zeroed [`Mark`]s in device memory.
    pub marks: u64,
    /// A power of two.
    pub depth: u32,
    /// The queue pair's number, of 24 bits.
    pub number: u32,
    /// Few, since a kernel reads them all.
    pub n_completions: u32,
    /// The local key of `landing`.
    pub landing_key: u32,
    /// A multiple of 8.
    pub landing_bytes: u32,
    /// Zero.
    pub unused: u32,
    /// The kernels' own, which start at zero.
    pub counters: [u64; 7],
}
