//! Says what every PE waits for, with like PEs together.

use std::collections::{BTreeSet, HashMap};

use super::{Wait, runs};

/// With more groups than this, each has a line.
const GROUPS_IN_A_LINE: usize = 4;

/// "PE 3", or "PEs 0-2, 5", for numbers that ascend.
pub fn name_pes(pes: &[usize]) -> String {
    let runs = runs(pes);
    let runs = runs.iter().map(|run| match run.len() {
        1 => run.start.to_string(),
        _ => format!("{}-{}", run.start, run.end - 1),
    });
    format!("PE{} {}", if pes.len() == 1 { "" } else { "s" }, Vec::from_iter(runs).join(", "))
}

/// The text starts with a space or a new line. `otherwise` says what a PE with no long wait is doing.
pub(super) fn draw<'a>(waits: &[Vec<Wait>], otherwise: impl Fn(usize) -> &'a str) -> String {
    let mut groups: HashMap<String, Vec<usize>> = HashMap::new();
    for (pe, waits) in waits.iter().enumerate() {
        let threads = Vec::from_iter(BTreeSet::from_iter(waits.iter().map(|wait| &*wait.what)));
        let what = if threads.is_empty() { otherwise(pe).into() } else { threads.join(", and in another thread ") };
        groups.entry(what).or_default().push(pe);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, pes)| pes[0]);
    let groups = Vec::from_iter(groups.iter().map(|(what, pes)| format!("{}: {what}", name_pes(pes))));
    match groups.len() {
        ..=GROUPS_IN_A_LINE => format!(" {}", groups.join("; ")),
        _ => format!("\n  {}", groups.join("\n  ")),
    }
}
