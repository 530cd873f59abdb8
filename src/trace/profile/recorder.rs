//! A PE's side of a profile: counts each operation, and adds it to the timeline.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::AsFd;
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::{env, io, slice};

use bytemuck::Zeroable;
use oxshmem_sys::mapping::{Mapping, page_size};

use super::timeline::Timeline;
use super::{Count, FORMAT, Layer, Layout, MAX_ROUTINES, Recording, Routine, Slice, Summary};
use crate::error::{Error, Result};
use crate::trace::{Event, Kind, now, thread};

struct Recorder {
    summary: &'static mut Summary,
    routines: &'static mut [Routine],
    slices: &'static mut [Slice],
    /// The routines' indices, by their names' addresses and lengths.
    indices: BTreeMap<(usize, usize, Kind), u16>,
    group: usize,
}

/// It lasts as long as the process, through any number of inits.
static RECORDER: OnceLock<Mutex<Recorder>> = OnceLock::new();

fn lock() -> Option<MutexGuard<'static, Recorder>> {
    RECORDER.get()?.lock().ok()
}

pub fn is_wanted() -> bool {
    env::var_os(Recording::VARIABLE).is_some()
}

/// Starts to record if the launcher asks for it, and says whether it does.
pub fn start(me: usize, n_pes: usize) -> Result<bool> {
    if let (None, Ok(address)) = (RECORDER.get(), env::var(Recording::VARIABLE)) {
        let opened = Recorder::open(&address, me, Layout { n_pes });
        let opened = opened.map_err(Error::system("open the memory in which oshrun --profile records"))?;
        opened.into_iter().for_each(|recorder| _ = RECORDER.set(recorder.into()));
    }
    Ok(lock().map(|mut recorder| recorder.summary.finished = 0).is_some())
}

/// Notes that the library has stopped.
pub fn finish() {
    lock().into_iter().for_each(|mut recorder| recorder.summary.finished = now());
}

pub fn begin(event: &Event, start: u64) {
    if let Some(mut recorder) = event.kind.waits().then(lock).flatten() {
        let slice = Slice { count: Count::default(), ..recorder.slice(event, start, start) };
        recorder.summary.waiting.get_mut(thread() as usize).into_iter().for_each(|waiting| *waiting = slice);
    }
}

pub fn end(event: &Event, start: u64, end: u64) {
    let Some(recorder) = &mut lock() else { return };
    let recorder = &mut **recorder;
    let slice = recorder.slice(event, start, end);
    let routine = &mut recorder.routines[usize::from(slice.routine)];
    routine.count += slice.count;
    routine.nanoseconds += end - start;
    routine.longest = routine.longest.max(end - start);

    let layer = match event.kind {
        Kind::Put | Kind::PutSignal => Some(Layer::Put),
        Kind::Get => Some(Layer::Get),
        Kind::Atomic | Kind::Signal => Some(Layer::Atomic),
        _ => None,
    };
    if let (Some(layer), Some(pe)) = (layer, event.pe) {
        recorder.count(layer, event.bytes, [pe].into_iter());
    }
    let Summary { waiting, n_slices: len, shortest, .. } = recorder.summary;
    waiting.get_mut(thread() as usize).into_iter().for_each(|waiting| waiting.start = 0);
    Timeline { room: recorder.slices, len, shortest }.add(slice);
}

pub fn traffic(layer: Layer, bytes: usize, pes: impl Iterator<Item = usize>) {
    if let Some(mut recorder) = lock() {
        recorder.count(layer, bytes, pes);
    }
}

impl Recorder {
    /// `None` if this process is not a PE of the launcher's job, but a program that one has started.
    fn open(address: &str, me: usize, layout: Layout) -> io::Result<Option<Self>> {
        let [FORMAT, n_pes, path] = address.split(' ').collect::<Vec<_>>()[..] else {
            return Err(io::Error::other("that oshrun is of another version than this library"));
        };
        if n_pes != layout.n_pes.to_string() {
            return Ok(None);
        }
        let (file, len) = (File::options().read(true).write(true).open(path)?, layout.bytes_per_pe());
        let mapping = Mapping::shared(file.as_fd(), (me + 1) * len, page_size())?;
        // SAFETY: this PE's part of the mapping, which is kept below. The parts are aligned, any bytes are valid in them,
        // and the launcher reads them only after the job.
        let (summary, routines, slices) = unsafe {
            let base = mapping.as_ptr().add(me * len);
            // A wrapper may run several programs in turn, and each adds to the record.
            if matches!(base.cast::<Summary>().read_volatile(), Summary { started: 1.., finished: 0, .. }) {
                return Ok(None);
            }
            (
                &mut *base.cast::<Summary>(),
                slice::from_raw_parts_mut(base.add(Layout::ROUTINES).cast(), MAX_ROUTINES),
                slice::from_raw_parts_mut(base.add(Layout::SLICES).cast(), layout.slices()),
            )
        };
        std::mem::forget(mapping);
        if summary.started == 0 {
            summary.started = now();
        }
        Ok(Some(Self { summary, routines, slices, indices: BTreeMap::new(), group: layout.group() }))
    }

    fn slice(&mut self, event: &Event, start: u64, end: u64) -> Slice {
        let Event { name, kind, bytes, pe, .. } = *event;
        let routine = *self.indices.entry((name.as_ptr() as usize, name.len(), kind)).or_insert_with(|| {
            let mut new = Routine { kind: kind as u64, ..Zeroable::zeroed() };
            new.name.iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte);
            let known = (self.summary.n_routines as usize).min(MAX_ROUTINES - 1);
            let index = self.routines[..known].iter().position(|old| (old.name, old.kind) == (new.name, new.kind));
            index.unwrap_or_else(|| {
                (self.routines[known], self.summary.n_routines) = (new, known as u64 + 1);
                known
            }) as u16
        });
        let (count, pe) = (Count { calls: 1, bytes: bytes as u64 }, pe.map_or(Slice::NO_PE, |pe| pe as u32));
        Slice { start, end, count, pe, routine, thread: thread() as u16 }
    }

    /// Counts a message of `bytes` to or from each of `pes`.
    fn count(&mut self, layer: Layer, bytes: usize, pes: impl Iterator<Item = usize>) {
        let count = Count { calls: 1, bytes: bytes as u64 };
        let class = (usize::BITS - bytes.saturating_sub(1).leading_zeros()).min(63) as usize;
        for pe in pes.filter(|_| bytes > 0) {
            self.summary.traffic[layer as usize][pe / self.group] += count;
            self.summary.sizes[layer as usize][class] += count;
        }
    }
}
