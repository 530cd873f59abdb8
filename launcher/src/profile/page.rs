//! Writes the page: one file that holds the job's figures as JSON, and the style and the script that show them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use oxshmem::raw::trace::profile::{Count, Layer, Record};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Run, activity, text};

/// All PEs' calls of one routine.
#[derive(Default, Serialize)]
struct Total {
    calls: u64,
    bytes: u64,
    time: u64,
    longest: u64,
}

pub(super) fn write(run: &Run, file: &mut impl Write) -> io::Result<()> {
    // Within a script element, only a "<" can start markup. JSON has it only in strings, where this means the same.
    let figures = figures(run).to_string().replace('<', "\\u003c");
    let (style, script) = (include_str!("page.css"), include_str!("page.js"));
    write!(file, include_str!("page.html"), style = style, script = script, figures = figures)
}

/// Times are in nanoseconds.
fn figures(run: &Run) -> Value {
    let Run { profile, outcome, records, .. } = run;
    let programs = profile.commands.chunk_by(|a, b| a == b).map(|pes| json!({"pes": pes.len(), "command": pes[0]}));
    let slices = || records.iter().flat_map(|record| &record.slices);
    json!({
        "version": oxshmem::VERSION,
        "programs": Vec::from_iter(programs),
        "nodes": profile.nodes,
        "status": outcome.status,
        "message": outcome.message,
        "duration": run.end.saturating_sub(run.start),
        "group": profile.recording.group(),
        "layers": Layer::ALL.map(|layer| traffic(run, layer)),
        "pes": Vec::from_iter(records.iter().map(|record| time_of(record, run.end))),
        "routines": routines(records),
        "timeline": {
            "file": profile.timeline.file_name().map(text),
            "slices": slices().count(),
            "calls": slices().fold(0, |calls: u64, slice| calls.saturating_add(slice.count.calls)),
            "shortest": records.iter().map(|record| record.summary.shortest).max(),
        },
    })
}

/// The matrix row by row, and the size classes.
fn traffic(run: &Run, layer: Layer) -> Value {
    let group = run.profile.recording.group();
    let side = run.records.len().div_ceil(group);
    let (mut matrix, mut sizes) = (vec![Count::default(); side * side], [Count::default(); 64]);
    let add =
        |sums: &mut [Count], counts: &[Count]| sums.iter_mut().zip(counts).for_each(|(sum, &count)| *sum += count);
    for (pe, Record { summary, .. }) in run.records.iter().enumerate() {
        add(&mut matrix[pe / group * side..][..side], &summary.traffic[layer as usize]);
        add(&mut sizes, &summary.sizes[layer as usize]);
    }
    let columns = |counts: &[Count]| {
        let (calls, bytes): (Vec<_>, Vec<_>) = counts.iter().map(|count| (count.calls, count.bytes)).unzip();
        json!({"calls": calls, "bytes": bytes})
    };
    if matrix.iter().all(|count| count.calls == 0) {
        matrix.clear();
    }
    json!({"matrix": columns(&matrix), "sizes": columns(&sizes)})
}

/// How long a PE ran, how it spent that time in the library, and what it was in when the job ended.
fn time_of(Record { summary, routines, slices }: &Record, end: u64) -> Value {
    if summary.started == 0 {
        return Value::Null;
    }
    let stuck = slices.iter().filter(|slice| slice.count.calls == 0);
    let stuck = stuck.map(|slice| (&routines[usize::from(slice.routine)], end.saturating_sub(slice.start)));
    let mut spent = BTreeMap::<_, u64>::new();
    for (routine, time) in routines.iter().map(|routine| (routine, routine.nanoseconds)).chain(stuck.clone()) {
        let sum = spent.entry(activity(routine.kind())).or_default();
        *sum = sum.saturating_add(time);
    }
    let life = (if summary.finished == 0 { end } else { summary.finished }).saturating_sub(summary.started);
    json!({"life": life, "spent": spent, "stuck": Vec::from_iter(stuck.map(|(routine, _)| routine.name()))})
}

fn routines(records: &[Record]) -> BTreeMap<String, Total> {
    let mut totals = BTreeMap::<_, Total>::new();
    for routine in records.iter().flat_map(|record| &record.routines).filter(|routine| routine.count.calls > 0) {
        let total = totals.entry(routine.name()).or_default();
        total.calls = total.calls.saturating_add(routine.count.calls);
        total.bytes = total.bytes.saturating_add(routine.count.bytes);
        total.time = total.time.saturating_add(routine.nanoseconds);
        total.longest = total.longest.max(routine.longest);
    }
    totals
}
