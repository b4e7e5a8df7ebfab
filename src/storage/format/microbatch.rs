//! Which windows of a microbatch model are complete.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

/// A span of event time. It holds its start and not its end.
pub type Window = (DateTime<Utc>, DateTime<Utc>);

/// The event times whose batch was loaded by a run that began after the batch's end.
/// The windows are in order and never touch, so a table with no gap has one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CompleteWindows(Vec<Window>);

impl CompleteWindows {
    pub fn covers(&self, (start, end): Window) -> bool {
        let at = self.0.partition_point(|known| known.1 < end);
        self.0.get(at).is_some_and(|known| known.0 <= start)
    }

    pub fn add(&mut self, (mut start, mut end): Window) {
        let touching = self.0.partition_point(|known| known.1 < start)..self.0.partition_point(|known| known.0 <= end);
        for known in &self.0[touching.clone()] {
            (start, end) = (start.min(known.0), end.max(known.1));
        }
        self.0.splice(touching, [(start, end)]);
    }

    pub fn remove(&mut self, (start, end): Window) {
        let parts = self.0.iter().flat_map(|&(from, to)| [(from, to.min(start)), (from.max(end), to)]);
        self.0 = parts.filter(|(from, to)| from < to).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window(start: i64, end: i64) -> Window {
        (DateTime::from_timestamp(start, 0).unwrap(), DateTime::from_timestamp(end, 0).unwrap())
    }

    #[test]
    fn windows_that_touch_become_one_and_split_again() {
        let mut loaded = CompleteWindows::default();
        [window(4, 5), window(0, 2), window(7, 8)].into_iter().for_each(|window| loaded.add(window));
        assert!(loaded.covers(window(1, 2)) && !loaded.covers(window(1, 5)) && !loaded.covers(window(8, 9)));
        loaded.add(window(2, 4));
        assert_eq!(loaded.0, [window(0, 5), window(7, 8)]);
        loaded.remove(window(1, 3));
        assert_eq!(loaded.0, [window(0, 1), window(3, 5), window(7, 8)]);
    }
}
