//! Writes the timeline in Chrome's trace event format, which Perfetto opens. Each PE is a process.

use std::io::{self, Write};

use oxshmem::raw::trace::profile::{Routine, Slice};
use serde::Serialize;
use serde_json::json;

use super::{Run, activity};

/// Times are in microseconds.
#[derive(Serialize)]
struct Event<'a> {
    ph: char,
    name: &'a str,
    cat: &'a str,
    pid: usize,
    tid: usize,
    ts: f64,
    dur: f64,
    args: Arguments,
}

#[derive(Serialize)]
struct Arguments {
    #[serde(skip_serializing_if = "Option::is_none")]
    calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pe: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    returned: Option<bool>,
}

pub(super) fn write(run: &Run, file: &mut impl Write) -> io::Result<()> {
    let mut separator = "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n";
    let microseconds = |from: u64, to: u64| to.saturating_sub(from) as f64 / 1e3;
    // Perfetto takes 0 for the kernel's idle task, and a thread's number for the same thread in every process.
    let n_pes = run.records.len();
    let width = n_pes.saturating_sub(1).to_string().len();
    for (pe, (record, command)) in run.records.iter().zip(&run.profile.commands).enumerate() {
        let (pid, name) = (pe + 1, format!("PE {pe:0width$}: {}", command.join(" ")));
        write!(file, "{separator}{}", json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}))?;
        separator = ",\n";
        let names = Vec::from_iter(record.routines.iter().map(Routine::name));
        let mut threads = Vec::new();
        for &Slice { start, end, count, pe, routine, thread } in &record.slices {
            let tid = pid + n_pes * usize::from(thread);
            if !threads.contains(&thread) {
                threads.push(thread);
                let args = json!({"name": format!("thread {thread}")});
                write!(file, ",\n{}", json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": args}))?;
            }
            let event = Event {
                ph: 'X',
                name: &names[usize::from(routine)],
                cat: activity(record.routines[usize::from(routine)].kind()),
                pid,
                tid,
                ts: microseconds(run.start, start),
                dur: microseconds(start, if count.calls == 0 { run.end } else { end }),
                args: Arguments {
                    calls: (count.calls > 1).then_some(count.calls),
                    bytes: (count.bytes > 0).then_some(count.bytes),
                    pe: (pe != Slice::NO_PE).then_some(pe),
                    returned: (count.calls == 0).then_some(false),
                },
            };
            file.write_all(b",\n")?;
            serde_json::to_writer(&mut *file, &event)?;
        }
    }
    file.write_all(b"\n]}\n")
}
