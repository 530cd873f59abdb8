//! Collects what a test's PEs print inside the closure.

use std::io;
use std::sync::{Arc, Mutex};

use oxshmem_job::{Outcome, Sink, Stream};

use super::Output;

/// The line with which a PE marks, on each stream, the end of the harness's output and the start of the closure's.
pub(super) const START_MARK: &str = "oxshmem-test: the closure starts here";

#[derive(Clone)]
pub(super) struct Capture(Arc<Mutex<[Text; 2]>>);

/// One stream of all the PEs.
struct Text {
    /// By PE, what it has printed on its way to the closure; `None` once it is there.
    preludes: Vec<Option<String>>,
    lines: String,
}

impl Capture {
    pub fn new(n_pes: usize) -> Self {
        let text = || Text { preludes: vec![Some(String::new()); n_pes], lines: String::new() };
        Self(Arc::new(Mutex::new([text(), text()])))
    }

    /// Fails if the job's result is not the closure's.
    pub fn finish(self, outcome: Outcome) -> Result<Output, String> {
        let [out, err] = &mut *self.0.lock().expect("the output thread has finished");
        // When one PE ends the job, slower ones may be stopped on their way. They have not got to the harness's report.
        let none_started = out.preludes.iter().all(Option::is_some);
        let strayed = |prelude: &String| none_started || prelude.contains("\ntest result: ");
        if let Some(pe) = out.preludes.iter().position(|prelude| prelude.as_ref().is_some_and(strayed)) {
            let [stdout, stderr] = [out, err].map(|text| text.preludes[pe].take().unwrap_or_default());
            let message = outcome.message.unwrap_or_default();
            return Err(format!(
                "PE {pe} did not reach the closure. A test must come to the same launches each time that it runs, \
                 on its own thread. The PE printed:\n{stdout}{stderr}{message}"
            ));
        }
        let mut stderr = std::mem::take(&mut err.lines);
        if let Some(message) = outcome.message {
            push_lines(&mut stderr, &format!("{}\n", message.trim_end_matches('\n')));
        }
        Ok(Output { status: outcome.status, stdout: std::mem::take(&mut out.lines), stderr })
    }
}

/// Appends, first ending a line that some PE left unfinished.
fn push_lines(lines: &mut String, more: &str) {
    if !lines.is_empty() && !lines.ends_with('\n') && !more.is_empty() {
        lines.push('\n');
    }
    lines.push_str(more);
}

impl Sink for Capture {
    fn write(&mut self, pe: usize, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let Text { preludes, lines } = &mut self.0.lock().expect("nothing here panics")[stream as usize];
        let text = String::from_utf8_lossy(bytes);
        match (&mut preludes[pe], text.split_once(&format!("{START_MARK}\n"))) {
            (None, _) => push_lines(lines, &text),
            (Some(prelude), None) => prelude.push_str(&text),
            (Some(_), Some((_, rest))) => {
                preludes[pe] = None;
                push_lines(lines, rest);
            }
        }
        Ok(())
    }
}
