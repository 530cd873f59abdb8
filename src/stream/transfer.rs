//! Puts, gets, signals and waits on a stream. Each is complete, at its target too, before the stream's next work starts.

use bytemuck::Pod;
use oxshmem_sys::gpu::{MemoryKind, MemoryOp, Stream};

use super::far::{Spot, one_block};
use super::kernels::{Arguments, Kernel, WORDS};
use super::{Direction, Gpu};
use crate::ctx::{Cmp, Context, SignalOp};
use crate::error::{Error, Result};
use crate::mem::{Atomic, Strides};
use crate::segment::Operand;
use crate::trace::{self, Event, Kind, Span};

/// Up to this size, one block copies the data and sets the signal sooner than two kernels would.
const ONE_BLOCK: usize = 64 << 10;

/// The local side of a transfer. The driver is asked about it once.
#[derive(Clone, Copy)]
pub(super) struct Buffer {
    /// Host memory has the host's address.
    pub address: usize,
    pub kind: MemoryKind,
}

impl Buffer {
    pub fn is_on_device(self) -> bool {
        self.kind == MemoryKind::Device
    }

    pub fn offset(self, bytes: isize) -> Self {
        Self { address: self.address.wrapping_add_signed(bytes), ..self }
    }
}

impl Gpu {
    /// Queues a copy of `len` bytes from `source`, in any memory, to the symmetric `dest` on `pe` of `context`.
    ///
    /// # Safety
    /// `source` is readable until the copy is complete.
    pub unsafe fn put(
        &self,
        stream: Stream,
        context: &Context,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: usize,
    ) -> Result<()> {
        let _span = span("Stream::put", Kind::Put, (dest, len), context, pe);
        let dest = self.locate(context, Operand::dest(dest, len), 1, pe)?;
        // SAFETY: the caller's, and `dest` is checked.
        unsafe { self.copy(stream, Direction::ToGpu, dest, self.buffer(source as usize)?, len) }
    }

    /// Queues a copy of `len` bytes from the symmetric `source` on `pe` of `context` to `dest`, in any memory.
    ///
    /// # Safety
    /// `dest` is writable until the copy is complete.
    pub unsafe fn get(
        &self,
        stream: Stream,
        context: &Context,
        dest: *mut u8,
        source: *const u8,
        len: usize,
        pe: usize,
    ) -> Result<()> {
        let _span = span("Stream::get", Kind::Get, (source, len), context, pe);
        let source = self.locate(context, Operand::source(source, len), 1, pe)?;
        // SAFETY: the caller's, and `source` is checked.
        unsafe { self.copy(stream, Direction::FromGpu, source, self.buffer(dest as usize)?, len) }
    }

    /// Queues a store of `value`, which has 1, 2, 4 or 8 bytes, to the symmetric `dest` on `pe` of `context`.
    pub fn p<T: Pod>(&self, stream: Stream, context: &Context, dest: *mut T, value: T, pe: usize) -> Result<()> {
        let _span = span("Stream::p", Kind::Put, (dest.cast(), size_of::<T>()), context, pe);
        let size = const {
            assert!(matches!(size_of::<T>(), 1 | 2 | 4 | 8));
            size_of::<T>()
        };
        let word = self.locate(context, Operand::dest(dest.cast(), size), size, pe)?;
        // GPUs and their hosts are little-endian.
        let mut bytes = [0; 8];
        bytes[..size].copy_from_slice(bytemuck::bytes_of(&value));
        // SAFETY: the word is checked.
        unsafe { self.store(stream, word, u64::from_le_bytes(bytes), size) }
    }

    /// Queues a strided put or get. The symmetric side is on `pe` of `context`, and the other is GPU memory.
    ///
    /// # Safety
    /// Every block of the other side is valid until the copy is complete.
    pub unsafe fn strided(
        &self,
        stream: Stream,
        context: &Context,
        direction: Direction,
        (dest, source): (*mut u8, *const u8),
        strides: &Strides,
        pe: usize,
    ) -> Result<()> {
        let _span = match direction {
            Direction::ToGpu => span("Stream::put_strided", Kind::Put, (dest, strides.bytes()), context, pe),
            Direction::FromGpu => span("Stream::get_strided", Kind::Get, (source, strides.bytes()), context, pe),
        };
        let (symmetric, buffer) = direction.order(dest, source.cast_mut());
        let (operand, stride, name) = match direction {
            Direction::ToGpu => (Operand::dest(symmetric, 0), strides.dest, "source"),
            Direction::FromGpu => (Operand::source(symmetric, 0), strides.source, "dest"),
        };
        let span = strides.span(stride)?;
        let first = self.locate(context, operand.spanning(&span), 1, pe)?.offset(-span.start);
        if strides.is_empty() {
            return Ok(());
        }
        let local = self.buffer(buffer as usize)?;
        if !local.is_on_device() {
            return Err(Error::Invalid(format!(
                "{name} {buffer:p} of a strided transfer on a stream is not GPU memory"
            )));
        }
        // SAFETY: the caller's, and the symmetric side is checked.
        unsafe { self.copy_strided(stream, direction, (first, local), strides) }
    }

    /// Queues a put, and then an update of the symmetric signal on the same PE.
    ///
    /// # Safety
    /// As for [`put`](Self::put).
    pub unsafe fn put_signal(
        &self,
        stream: Stream,
        context: &Context,
        (dest, source, len): (*mut u8, *const u8, usize),
        (signal, update): (*mut u64, SignalOp),
        pe: usize,
    ) -> Result<()> {
        let _span = span("Stream::put_signal", Kind::PutSignal, (dest, len), context, pe);
        let word = self.locate_signal(context, signal, pe)?;
        let (dest, source) = (self.locate(context, Operand::dest(dest, len), 1, pe)?, self.buffer(source as usize)?);
        // SAFETY: the caller's, and both symmetric addresses are checked.
        unsafe {
            match dest.mapped.zip(word.mapped) {
                // With rings, only their consumer may add to a signal.
                Some(_) if matches!(update, SignalOp::Add(_)) && self.consumer().is_some() => {}
                Some((dest, word)) if (1..=ONE_BLOCK).contains(&len) && source.is_on_device() => {
                    let arguments =
                        Arguments { dest, source: source.address, count: len, ..on_word(word, update.into()) };
                    return self.launch(stream, Kernel::PutSignal, len, arguments);
                }
                None if len > 0 && source.is_on_device() => {
                    let signal = on_word(word.own, update.into());
                    return self.transfer_far(stream, Direction::ToGpu, (dest, source), &one_block(len), signal);
                }
                _ => {}
            }
            self.copy(stream, Direction::ToGpu, dest, source, len)?;
            self.update_signal(stream, word, update)
        }
    }

    /// Queues an update of the symmetric `signal` on `pe` of `context`.
    pub fn signal(
        &self,
        stream: Stream,
        context: &Context,
        signal: *mut u64,
        update: SignalOp,
        pe: usize,
    ) -> Result<()> {
        let _span = span("Stream::signal", Kind::Signal, (signal.cast(), 8), context, pe);
        let word = self.locate_signal(context, signal, pe)?;
        // SAFETY: it is checked.
        unsafe { self.update_signal(stream, word, update) }
    }

    /// Holds the stream until this PE's symmetric `signal` compares as wanted with `value`.
    pub fn wait_until(
        &self,
        stream: Stream,
        context: &Context,
        signal: *const u64,
        cmp: Cmp,
        value: u64,
    ) -> Result<()> {
        let _span = trace::span(|| Event::new("Stream::wait_until", Kind::Wait).at(signal));
        let word = self.locate_signal(context, signal.cast_mut(), context.me)?.own;
        self.copier.expect_waits();
        // SAFETY: the word is checked.
        unsafe {
            if let Some(wait) = as_memory_op(cmp, value).filter(|_| !self.sharing.overlap) {
                return self.explain(stream.memory_ops([(word, wait)]));
            }
            let team = oxshmem_device::Team { ctx: self.own_context(), work: 0 };
            // The `SHMEM_CMP_` constants are in the order of `Cmp`, from 1.
            self.launch(
                stream,
                Kernel::Wait,
                0,
                Arguments { team, word, value, option: cmp as i32 + 1, ..Default::default() },
            )
        }
    }

    /// Where a kernel of this PE finds `pe`'s copy of the symmetric `address`; null if it is not mapped.
    pub fn ptr(&self, context: &Context, address: *const u8, pe: usize) -> Result<*mut u8> {
        self.locate(context, Operand::source(address, 1), 1, pe).map(|spot| spot.mapped.unwrap_or(0) as *mut u8)
    }

    /// Checks `operand`, and finds it on `pe`. An empty one may be anywhere, and is returned as it is.
    fn locate(&self, context: &Context, operand: Operand, align: usize, pe: usize) -> Result<Spot> {
        let pe = context.world_pe(pe)?;
        self.check(operand, align)?;
        context.routes.check_bounds(operand)?;
        let own = operand.address;
        if operand.len == 0 { Ok(Spot { pe, own, mapped: Some(own) }) } else { self.spot(own, pe) }
    }

    fn locate_signal(&self, context: &Context, signal: *mut u64, pe: usize) -> Result<Spot> {
        self.locate(context, Operand::dest(signal.cast(), 8).named("sig_addr"), 8, pe)
    }

    /// Where a transfer's local side is.
    pub(super) fn buffer(&self, address: usize) -> Result<Buffer> {
        let in_a_heap = self.segment.holds(address);
        let kind = if in_a_heap { MemoryKind::Device } else { self.explain(self.context.memory_kind(address))? };
        Ok(Buffer { address, kind })
    }

    /// The address at which kernels find a buffer that is not pageable.
    pub(super) fn for_kernels(&self, Buffer { address, kind }: Buffer) -> Result<usize> {
        if kind == MemoryKind::Device { Ok(address) } else { self.explain(self.context.pinned_on_device(address)) }
    }

    /// Stores the low `size` bytes of `value`.
    unsafe fn store(&self, stream: Stream, spot: Spot, value: u64, size: usize) -> Result<()> {
        let arguments = |word| Arguments { word, value, length: size, ..Default::default() };
        // SAFETY: the caller's.
        unsafe {
            match spot.mapped {
                Some(word) => self.launch(stream, Kernel::Store(size), 0, arguments(word)),
                None => self.launch_far(stream, Kernel::FarStore, spot.pe, arguments(spot.own)),
            }
        }
    }

    /// Queues `atomic` on `word`. The old value goes to `dest`, unless that is 0.
    pub(super) unsafe fn apply(&self, stream: Stream, word: Spot, atomic: Atomic, dest: usize) -> Result<()> {
        let (size, arguments) = (atomic.width as usize, |word| Arguments { dest, ..on_word(word, atomic) });
        // SAFETY: the caller's.
        unsafe {
            match word.mapped.filter(|_| self.consumer().is_none()) {
                Some(word) => self.launch(stream, Kernel::Atomic(size), 0, arguments(word)),
                None => self.launch_far(stream, Kernel::FarAtomic(size), word.pe, arguments(word.own)),
            }
        }
    }

    unsafe fn copy(&self, stream: Stream, direction: Direction, gpu: Spot, buffer: Buffer, len: usize) -> Result<()> {
        // SAFETY: the caller's.
        unsafe {
            let Some(mapped) = gpu.mapped else {
                if buffer.kind != MemoryKind::Pageable {
                    return self.transfer_far(stream, direction, (gpu, buffer), &one_block(len), Arguments::default());
                }
                // As the drivers' own copies of such memory do, it blocks the host.
                return self.synchronize(stream).and_then(|()| self.copy_now(direction, gpu, buffer, len));
            };
            let (dest, source) = direction.order(mapped, buffer.address);
            match len {
                0 => Ok(()),
                _ if buffer.is_on_device() => {
                    self.launch(stream, Kernel::Copy, len, Arguments { dest, source, count: len, ..Default::default() })
                }
                _ => self.explain(stream.copy(dest, source, len)),
            }
        }
    }

    /// `buffer` is pageable only if the consumer of the rings [reaches](Self::consumer_reaches) it.
    pub(super) unsafe fn copy_strided(
        &self,
        stream: Stream,
        direction: Direction,
        (gpu, buffer): (Spot, Buffer),
        strides: &Strides,
    ) -> Result<()> {
        let Some(mapped) = gpu.mapped else {
            // SAFETY: the caller's.
            return unsafe { self.transfer_far(stream, direction, (gpu, buffer), strides, Arguments::default()) };
        };
        let (dest, source) = direction.order(mapped, self.for_kernels(buffer)?);
        let all = dest | source | strides.dest as usize | strides.source as usize | strides.block;
        let size = WORDS.into_iter().rfind(|&size| all.is_multiple_of(size)).expect("all are multiples of 1");
        let arguments = Arguments {
            dest,
            source,
            dest_stride: strides.dest / size as isize,
            source_stride: strides.source / size as isize,
            length: strides.block / size,
            count: strides.count,
            ..Default::default()
        };
        // SAFETY: the caller's.
        unsafe {
            self.launch(stream, Kernel::CopyStrided(size), strides.block.saturating_mul(strides.count), arguments)
        }
    }

    unsafe fn update_signal(&self, stream: Stream, word: Spot, update: SignalOp) -> Result<()> {
        // SAFETY: the caller's.
        unsafe {
            match (update, word.mapped) {
                (SignalOp::Set(value), None) => self.store(stream, word, value, 8),
                (SignalOp::Set(value), Some(word)) if !self.sharing.overlap => {
                    self.explain(stream.memory_ops([(word, MemoryOp::Write(value))]))
                }
                (SignalOp::Set(_), Some(word)) => {
                    self.launch(stream, Kernel::Atomic(8), 0, on_word(word, update.into()))
                }
                (SignalOp::Add(_), _) => self.apply(stream, word, update.into(), 0),
            }
        }
    }
}

/// The arguments of a kernel that applies `atomic` to `word`.
fn on_word(word: usize, atomic: Atomic) -> Arguments {
    Arguments { word, value: atomic.operand, compare: atomic.compare, option: atomic.op as i32, ..Default::default() }
}

/// The wait that a stream can do by itself, if there is one. A stream's "at least" is a signed difference, which agrees
/// with the comparison for signals below 2^63.
fn as_memory_op(cmp: Cmp, value: u64) -> Option<MemoryOp> {
    match (cmp, value) {
        (Cmp::Eq, _) | (Cmp::Le, 0) => Some(MemoryOp::WaitEqual(value)),
        (Cmp::Lt, 1) => Some(MemoryOp::WaitEqual(0)),
        (Cmp::Ne | Cmp::Gt, 0) | (Cmp::Ge, 1) => Some(MemoryOp::WaitAnyBit(!0)),
        (Cmp::Ge, 2..0x8000_0000_0000_0000) => Some(MemoryOp::WaitAtLeast(value)),
        (Cmp::Gt, ..0x7fff_ffff_ffff_ffff) => Some(MemoryOp::WaitAtLeast(value + 1)),
        _ => None,
    }
}

/// Starts to trace a transfer. Its time is that of queueing it.
fn span(name: &'static str, kind: Kind, (address, len): (*const u8, usize), context: &Context, pe: usize) -> Span {
    trace::span(|| Event::new(name, kind).of(len).at(address).on(context.members.get(pe)).by("GPU stream"))
}
