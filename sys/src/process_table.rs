//! The machine's processes, as `/proc` lists them.

use std::collections::HashMap;
use std::{fs, io, iter};

/// A process that has not ended.
#[derive(Debug, PartialEq)]
pub struct Process {
    /// Its number.
    pub pid: i32,
    /// Its parent's number.
    pub parent: i32,
    /// The first 15 bytes of its executable's name.
    pub name: String,
}

impl Process {
    /// `None` for a process that only waits to be reaped.
    fn from_stat(stat: &str) -> Option<Self> {
        let ((pid, _), (head, rest)) = (stat.split_once(' ')?, stat.rsplit_once(") ")?);
        let fields = Vec::from_iter(rest.split(' '));
        // The state is the first thread's, which may have left before the others.
        let has_ended = matches!(*fields.first()?, "Z" | "X") && matches!(*fields.get(17)?, "0" | "1");
        let (pid, parent, name) = (pid.parse().ok()?, fields.get(1)?.parse().ok()?, head.split_once('(')?.1.into());
        (!has_ended).then_some(Self { pid, parent, name })
    }

    /// The variables that it was started with. There are none if they may not be read.
    pub fn environment(&self) -> HashMap<String, String> {
        let bytes = fs::read(format!("/proc/{}/environ", self.pid)).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        text.split('\0')
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, text)| (name.into(), text.into()))
            .collect()
    }
}

/// The processes that were seen in one pass, which is not atomic.
pub struct ProcessTable(HashMap<i32, Process>);

impl ProcessTable {
    /// It is an error if there may be processes that cannot be looked at.
    pub fn read() -> io::Result<Self> {
        let mut table = HashMap::new();
        for entry in fs::read_dir("/proc")? {
            let Some(pid) = entry?.file_name().to_str().and_then(|name| name.parse::<i32>().ok()) else { continue };
            match fs::read(format!("/proc/{pid}/stat")) {
                Ok(stat) => table.extend(Process::from_stat(&String::from_utf8_lossy(&stat)).map(|it| (pid, it))),
                // It has just ended.
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => {}
                Err(error) => return Err(error),
            }
        }
        // With `hidepid`, which hides the first process, a user's own are hidden too while they run a set-uid program.
        if table.contains_key(&1) { Ok(Self(table)) } else { Err(io::Error::other("/proc hides some processes")) }
    }

    /// In no order.
    pub fn all(&self) -> impl Iterator<Item = &Process> {
        self.0.values()
    }

    /// Process `pid`, its parent, and so on.
    pub fn lineage(&self, pid: i32) -> impl Iterator<Item = &Process> {
        // A number that was reused during the pass could close a circle.
        iter::successors(self.0.get(&pid), |process| self.0.get(&process.parent)).take(self.0.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_name_is_read_and_only_a_process_with_no_thread_left_has_ended() {
        let read = |state, threads| Process::from_stat(&format!("7 (a) (b) {state} 3{} {threads} 0", " 0".repeat(15)));
        let process = || Some(Process { pid: 7, parent: 3, name: "a) (b".into() });
        assert_eq!([read("S", 1), read("T", 1), read("Z", 2), read("Z", 1)], [process(), process(), process(), None]);
    }
}
