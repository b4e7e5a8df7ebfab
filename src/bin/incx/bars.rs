//! Progress bars for the nodes that are running. They are redrawn by the caller, so no thread outlives the run.

use std::time::{Duration, Instant};

use incx::Progress;
use incx::project::{Node, NodeId};
use indicatif::{HumanCount, MultiProgress, ProgressBar, ProgressStyle};

/// How often bars are redrawn, and how long a node runs before it gets one.
pub const PERIOD: Duration = Duration::from_millis(200);
const TEMPLATE: &str = "{prefix} [{bar:24}] {elapsed} {wide_msg}";

#[derive(Default)]
pub struct Bars {
    screen: MultiProgress,
    running: Vec<Running>,
    pub selected: usize,
    finished: usize,
}

struct Running {
    node: NodeId,
    name: String,
    progress: Progress,
    since: Instant,
    bar: Option<ProgressBar>,
}

impl Bars {
    pub fn start(&mut self, node: &Node, progress: &Progress) {
        let (name, progress) = (node.name.clone(), progress.clone());
        self.running.push(Running { node: node.id, name, progress, since: Instant::now(), bar: None });
    }

    /// Removes the node's bar, and lets `print` write above the others.
    pub fn finish(&mut self, node: NodeId, print: impl FnOnce()) {
        self.finished += 1;
        for bar in self.running.extract_if(.., |running| running.node == node).filter_map(|running| running.bar) {
            bar.finish_and_clear();
            self.screen.remove(&bar);
        }
        self.screen.suspend(print);
    }

    pub fn redraw(&mut self) {
        let style = ProgressStyle::with_template(TEMPLATE).unwrap_or_else(|_| ProgressStyle::default_bar());
        for running in self.running.iter_mut().filter(|running| running.since.elapsed() >= PERIOD) {
            let bar = running.bar.get_or_insert_with(|| {
                let bar = ProgressBar::hidden().with_style(style.clone().progress_chars("=> "));
                self.screen.add(bar.with_prefix(running.name.clone()).with_elapsed(running.since.elapsed()))
            });
            let (read, written) = (running.progress.rows_read(), running.progress.rows_written());
            let (rows, nodes) =
                (format!("{} rows read, {} written", HumanCount(read), HumanCount(written)), self.selected);
            bar.set_length(running.progress.rows_to_read().max(read).max(1));
            bar.set_position(read);
            bar.set_message(format!("{rows}; {} of {nodes} nodes done", self.finished));
        }
    }
}
