//! One column's statistics over a list of zones, which are files, row groups or pages.

use arrow::array::{ArrayAccessor, ArrayIter, ArrayRef};
use arrow::datatypes::DataType;

use super::KeyColumn;
use incx_storage::format::{Bound, ColumnStats};
use incx_storage::time::{Kind, WITH_OFFSET, cast_exactly};

#[derive(Clone, Debug)]
pub struct Zones {
    /// NULL where no bound is known. Timestamps that keep an offset are bounded only by their instants.
    pub min: ArrayRef,
    pub max: ArrayRef,
    pub nulls: Vec<Option<u64>>,
    pub rows: Vec<u64>,
}

impl Zones {
    /// From each file's statistics and physical row count.
    pub fn of_files(files: &[(&ColumnStats, u64)], kind: &DataType) -> Option<Self> {
        let bounds = |side: fn(&ColumnStats) -> Option<&Bound>| {
            let bounds = files.iter().map(|(stats, _)| side(stats)).collect::<Vec<_>>();
            match kind {
                &WITH_OFFSET => {
                    cast_exactly(&Bound::to_array(&bounds, &Kind::Instant.data_type(true)).ok()?, kind).ok()
                }
                _ => Bound::to_array(&bounds, kind).ok(),
            }
        };
        Some(Self {
            min: bounds(|stats| stats.min.as_ref())?,
            max: bounds(|stats| stats.max.as_ref())?,
            nulls: files.iter().map(|(stats, _)| stats.nulls).collect(),
            rows: files.iter().map(|(_, rows)| *rows).collect(),
        })
    }

    pub fn may_have_null(&self, zone: usize) -> bool {
        self.nulls[zone] != Some(0)
    }

    pub fn may_have_value(&self, zone: usize) -> bool {
        self.nulls[zone] != Some(self.rows[zone])
    }

    /// For each zone, whether one of the values may be in it. They are not floats.
    pub fn may_hold_any(&self, values: &KeyColumn) -> Option<Vec<bool>> {
        Some(match (values, &KeyColumn::new(&self.min).ok()?, &KeyColumn::new(&self.max).ok()?) {
            (KeyColumn::Int(values), KeyColumn::Int(min), KeyColumn::Int(max)) => ranges_hit(values, min, max, self),
            (KeyColumn::Wide(values), KeyColumn::Wide(min), KeyColumn::Wide(max)) => ranges_hit(values, min, max, self),
            (KeyColumn::Bytes(values), KeyColumn::Bytes(min), KeyColumn::Bytes(max)) => {
                ranges_hit(values, min, max, self)
            }
            _ => return None,
        })
    }

    /// The statistics of all the zones together. `exact` says which zones' lower and upper bounds are values.
    pub fn total(&self, exact: [&dyn Fn(usize) -> bool; 2]) -> ColumnStats {
        let extreme = |bounds: &ArrayRef, exact: &dyn Fn(usize) -> bool, beats: fn(&Bound, &Bound) -> bool| {
            let mut best: Option<(Bound, bool)> = None;
            for (zone, bound) in Bound::from_array(bounds).into_iter().enumerate() {
                if self.may_have_value(zone) {
                    let bound = bound?;
                    if best.as_ref().is_none_or(|(best, _)| beats(&bound, best)) {
                        best = Some((bound, !exact(zone)));
                    }
                }
            }
            best
        };
        let (min, loose_min) = extreme(&self.min, exact[0], Bound::lt).unzip();
        let (max, loose_max) = extreme(&self.max, exact[1], Bound::gt).unzip();
        let (loose_min, loose_max) = (loose_min.unwrap_or_default(), loose_max.unwrap_or_default());
        let nulls = self.nulls.iter().copied().sum();
        ColumnStats { min, max, loose_min, loose_max, nulls, ..ColumnStats::default() }
    }
}

/// Tests every value, since the batch's overall range would cover all of history as soon as one old key turned up.
fn ranges_hit<A: ArrayAccessor<Item: Ord + Copy> + Copy>(values: A, min: A, max: A, zones: &Zones) -> Vec<bool> {
    let ranges: Vec<_> = ArrayIter::new(min).zip(ArrayIter::new(max)).map(|(min, max)| min.zip(max)).collect();
    // The ranges' ends cut all values into slots: odd ones for the ends themselves, and even ones between.
    let mut ends: Vec<_> = ranges.iter().flatten().flat_map(|(min, max)| [*min, *max]).collect();
    ends.sort_unstable();
    ends.dedup();
    let slot = |value: &A::Item| ends.binary_search(value).map_or_else(|gap| 2 * gap, |end| 2 * end + 1);
    let spans: Vec<_> = ranges.iter().map(|range| range.map(|(min, max)| slot(&min)..=slot(&max))).collect();
    let mut marked = vec![false; 2 * ends.len() + 1];
    let hit = |marked: &[bool], zone: usize| {
        spans[zone].clone().is_none_or(|span| marked.get(span).is_none_or(|slots| slots.contains(&true)))
    };
    let mut gap = 0;
    for (row, value) in ArrayIter::new(values).flatten().enumerate() {
        let in_last_gap = (gap == 0 || ends[gap - 1] < value) && ends.get(gap).is_none_or(|end| value < *end);
        let at = if in_last_gap { 2 * gap } else { slot(&value) };
        (marked[at], gap) = (true, at / 2);
        // Random or scattered keys soon reach every file.
        if (row + 1).is_power_of_two() && row >= 15 && (0..spans.len()).all(|zone| hit(&marked, zone)) {
            break;
        }
    }
    let by_null = |zone: usize| values.null_count() > 0 && zones.may_have_null(zone);
    (0..spans.len()).map(|zone| by_null(zone) || (zones.may_have_value(zone) && hit(&marked, zone))).collect()
}
