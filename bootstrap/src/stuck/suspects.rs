//! Finds the PEs that, by their own reports, can be released only by each other.

use super::{Needs, Wait};

pub(super) fn is_finalizing(waits: &[Wait]) -> bool {
    waits.iter().any(|wait| wait.needs == Needs::Finalize)
}

/// The largest such set among the PEs that are `eligible`, in order.
pub(super) fn find(waits: &[Vec<Wait>], eligible: impl Fn(usize) -> bool) -> Vec<usize> {
    let is_judged = |waits: &[Wait]| !waits.is_empty() && waits.iter().all(|wait| wait.needs != Needs::Unknown);
    let mut stuck = Vec::from_iter((0..waits.len()).map(|pe| eligible(pe) && is_judged(&waits[pe])));
    if stuck.contains(&false) {
        release(waits, &mut stuck);
    }
    let suspects = Vec::from_iter((0..waits.len()).filter(|&pe| stuck[pe]));
    // Finalize is hopeless only while some PE can never get there.
    if suspects.iter().all(|&pe| is_finalizing(&waits[pe])) { Vec::new() } else { suspects }
}

/// Some PE can run. Clears each PE that it could release, and each that those could.
fn release(waits: &[Vec<Wait>], stuck: &mut [bool]) {
    let needed = |wait: &'_ Wait| match &wait.needs {
        Needs::Each(pes) => Vec::from_iter(pes.iter().copied().filter(|&pe| pe < waits.len())),
        _ => Vec::new(),
    };
    let mut doubtful = Vec::from_iter((0..waits.len()).filter(|&pe| stuck[pe] && !is_finalizing(&waits[pe])));
    let mut dependents = vec![Vec::new(); waits.len()];
    for &pe in &doubtful {
        waits[pe].iter().flat_map(needed).for_each(|other| dependents[other].push(pe));
    }
    while let Some(pe) = doubtful.pop() {
        if stuck[pe] && !waits[pe].iter().all(|wait| needed(wait).into_iter().any(|other| stuck[other])) {
            stuck[pe] = false;
            doubtful.append(&mut dependents[pe]);
        }
    }
}
