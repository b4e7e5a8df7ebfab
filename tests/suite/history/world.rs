//! A history in play: the real project and the reference, side by side.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use incx::run::Outcome;
use incx::{Action, Built, ErrorKind, Moment, RelationName, Tuning};
use itertools::Itertools;
use walkdir::WalkDir;

use super::generate::{Arrival, Change, Edit, History, Id};
use super::model::{self, Config, Select};
use super::reference::{self, Refusal, Row, Table};
use super::{Seen, cells, plan, readers};
use crate::sandbox::{Sandbox, Session};
use crate::{Checked, same};

const SOURCE_ROW_GROUP_ROWS: usize = 4;

struct World {
    sandbox: Sandbox,
    config: Config,
    select: Select,
    tuning: Tuning,
    files: BTreeMap<String, Vec<Row>>,
    expected: Option<Table>,
    /// Each build's version and rows.
    past: Vec<(u64, Table)>,
    hour: i64,
    /// Numbers files and rows, so that no name or `seq` comes twice.
    counter: i64,
}

pub fn play(
    History { config, select, tuning, first_file, runs }: History,
    cluster: Option<&str>,
    seen: &mut Seen,
) -> Checked {
    let mut sandbox = Sandbox::with_base_project()?;
    sandbox.cluster = cluster.map(str::to_owned);
    sandbox.write("dbt_project.yml", "name: p\nprofile: p")?;
    readers::FILES.iter().try_for_each(|(path, text)| sandbox.write(path, text))?;
    let files = BTreeMap::new();
    let mut world =
        World { sandbox, config, select, tuning, files, expected: None, past: Vec::new(), hour: 48, counter: 0 };
    let first_run = vec![Change::AddFile { hours_later: 0, rows: first_file }];
    for (number, changes) in [first_run].into_iter().chain(runs).enumerate() {
        let full_refresh = changes.iter().any(|change| matches!(change, Change::FullRefresh));
        changes.into_iter().try_for_each(|change| world.apply(change, seen))?;
        world.build(full_refresh, seen).map_err(|failure| {
            let [.., (_, sql)] = model::files(&world.config, &world.select);
            format!("run {number}: {}\n{sql}\n", failure.message().unwrap_or_default())
        })?;
    }
    Ok(())
}

impl World {
    fn apply(&mut self, change: Change, seen: &mut Seen) -> Checked {
        match change {
            Change::AddFile { hours_later, rows } => {
                self.hour += hours_later;
                self.counter += 1;
                let (name, rows) = (format!("raw/{}.parquet", self.counter), self.arrive(rows));
                self.land(name, rows)?;
            }
            Change::ReplaceFile { file, rows } => {
                let rows = self.arrive(rows);
                self.land(self.file_name(file), rows)?;
            }
            Change::RaiseAmounts { file } => {
                let name = self.file_name(file);
                let mut rows = self.files[&name].clone();
                rows.iter_mut().step_by(2).for_each(|row| *row.entry("raw_amount").or_default() += 1);
                self.land(name, rows)?;
            }
            Change::DeleteFile { file } if self.files.len() > 1 => {
                let name = self.file_name(file);
                fs::remove_file(self.sandbox.path(&name))?;
                self.files.remove(&name);
            }
            Change::DeleteFile { .. } | Change::FullRefresh => {}
            Change::Tidy | Change::Restore(_) | Change::CloneBack => self.maintain(&change, seen)?,
            Change::Retune(tuning) => self.tuning = tuning,
            Change::Edit(Edit::Window(window)) => self.select.window = window,
            Change::Edit(Edit::ToggleNote) => self.select.has_note ^= true,
            Change::Edit(Edit::ToggleExtra) => self.select.has_extra ^= true,
            Change::Edit(Edit::Amount(amount)) => self.select.amount = amount,
            Change::Edit(Edit::Bump) => self.select.bump += 1,
            Change::Edit(Edit::BumpStaging) => self.select.staging_bump += 1,
            Change::Edit(Edit::WithoutRegion(region)) => self.select.without_region = region,
        }
        Ok(())
    }

    fn maintain(&mut self, change: &Change, seen: &mut Seen) -> Checked {
        // Beside larger files, those that the builds wrote are small.
        let file_rows = self.tuning.file_rows * 32;
        let session = self.sandbox.open(&Tuning { grace: Duration::ZERO, file_rows, ..self.tuning.clone() })?;
        let [table, copy] = ["m", "copy"].map(|name| RelationName::new("lake", "main", name));
        let engine = &session.engine;
        session.runtime.block_on(async {
            match change {
                Change::Restore(back) => {
                    let oldest = engine.history(&table).await?[0].version;
                    if let Some((version, rows)) = self.past.iter().rev().nth(*back).filter(|then| then.0 >= oldest) {
                        engine.restore(&table, Moment::Version(*version)).await?;
                        self.expected = Some(rows.clone());
                        seen.restored += 1;
                    }
                }
                Change::CloneBack => {
                    engine.clone_table(&table, &copy, true).await?;
                    engine.optimize(&copy).await?;
                    engine.clone_table(&copy, &table, true).await?;
                }
                _ => {
                    seen.compacted += u32::from(engine.optimize(&table).await?.rows > 0);
                    engine.vacuum(&copy, false).await?;
                    engine.vacuum(&table, false).await?;
                }
            }
            for name in [&table, &copy] {
                same(engine.check(name).await?.problems.iter().join("\n"), String::new())?;
            }
            Checked::Ok(())
        })?;
        self.check_table(&session)
    }

    fn file_name(&self, number: usize) -> String {
        self.files.keys().rev().cycle().nth(number).cloned().unwrap_or_default()
    }

    fn arrive(&mut self, arrivals: Vec<Arrival>) -> Vec<Row> {
        let place = |Arrival { id, region, hours_late, amount, note }| {
            self.counter += 1;
            let id = match id {
                Id::New => Some(self.counter),
                Id::Reused(id) => Some(id),
                Id::Null => None,
            };
            let at_time = hours_late.map(|late| self.hour - late);
            let names = ["id", "uid", "region", "at_time", "seq", "note", "raw_amount"];
            let values = [id, id, region, at_time, Some(self.counter), note, amount];
            names.into_iter().zip(values).filter_map(|(name, value)| Some((name, value?))).collect()
        };
        arrivals.into_iter().map(place).collect()
    }

    fn land(&mut self, name: String, rows: Vec<Row>) -> Checked {
        self.sandbox.write_parquet(&name, &cells::source_batch(&rows)?, SOURCE_ROW_GROUP_ROWS)?;
        self.files.insert(name, rows);
        Ok(())
    }

    fn build(&mut self, full_refresh: bool, seen: &mut Seen) -> Checked {
        for (path, text) in model::files(&self.config, &self.select) {
            self.sandbox.write(path, &text)?;
        }
        let session = self.sandbox.open(&self.tuning)?;
        let source = self.files.values().flatten().cloned().collect_vec();
        let stored = self.expected.as_ref().filter(|_| !full_refresh);
        let planned = session.plan("m", full_refresh)?;
        let mut outcomes = session.build_all(full_refresh)?;
        let outcome = outcomes.remove("m").ok_or("the model did not run")?;
        plan::check(&planned, &outcome)?;
        match (outcome, reference::build(&self.config, &self.select, &source, stored)) {
            (Outcome::Built(built), Ok(table)) => {
                self.past.push((built.version, table.clone()));
                readers::check(&session, &outcomes, &table, &self.tuning, seen)?;
                let before = self.expected.replace(table);
                self.check_table(&session)?;
                match before.filter(|_| matches!(built.action, Action::Incremental)) {
                    Some(before) => self.check_work(&built, &before, seen),
                    None => Ok(()),
                }
            }
            (Outcome::Error(error), Err(Refusal(word)))
                if error.kind() != ErrorKind::Internal && error.to_string().to_lowercase().contains(word) =>
            {
                seen.refusals += 1;
                self.check_table(&session)
            }
            (outcome, expected) => Err(format!("got {outcome:?}\nexpected {expected:?}").into()),
        }
    }

    fn check_table(&self, session: &Session) -> Checked {
        let in_order = |mut table: Table| {
            table.columns.sort_unstable();
            table.rows.sort();
            table
        };
        let expected = in_order(self.expected.clone().ok_or("the first build was refused")?);
        let actual = in_order(cells::table(&session.query("select * from m")?)?);
        let missing_from =
            |a: &Table, b: &Table| b.rows.iter().filter(|row| !a.rows.contains(row)).cloned().collect_vec();
        let (lost, stray) = (missing_from(&actual, &expected), missing_from(&expected, &actual));
        if !lost.is_empty() || !stray.is_empty() {
            return Err(format!("lost {lost:?}\nstray {stray:?}").into());
        }
        same(&actual, &expected)?;

        // These can be answered from statistics, which must not remember deleted rows.
        let summary = "select max(at_time) as at_time, min(id) as id, count(*) as seq, count(region) as region from m";
        let values = |column| expected.rows.iter().filter_map(move |row: &Row| row.get(column).copied());
        let (rows, regions) = (expected.rows.len() as i64, values("region").count() as i64);
        let answers = [values("at_time").max(), values("id").min(), Some(rows), Some(regions)];
        let row = cells::table(&session.query(summary)?)?.rows.pop().ok_or("the summary has no row")?;
        same(["at_time", "id", "seq", "region"].map(|column| row.get(column).copied()), answers)
    }

    /// Checks that the counts add up, and notes which shortcuts an incremental run took.
    fn check_work(&self, built: &Built, before: &Table, seen: &mut Seen) -> Checked {
        let rows_after = self.expected.as_ref().map_or(0, |table| table.rows.len() as u64);
        same(before.rows.len() as u64 + built.rows.inserted, rows_after + built.rows.deleted)?;
        let feeds_batch =
            |rows: &&Vec<Row>| !reference::batch(&self.config, &self.select, rows, Some(before)).rows.is_empty();
        let skipped_inputs = built.input_files.read < self.files.values().filter(feeds_batch).count() as u64;
        same(skipped_inputs && !self.tuning.skip_stored_inputs, false)?;
        let mut in_lake = WalkDir::new(self.sandbox.path("lake")).into_iter().flatten();
        let has_index = in_lake.any(|entry| entry.path().extension().is_some_and(|extension| extension == "keys"));
        same(built.files_compacted > 0 && !self.tuning.compaction, false)?;
        seen.compacted += u32::from(built.files_compacted > 0);
        seen.incremental_runs += 1;
        seen.on_executors += u32::from(built.executors > 0);
        seen.had_key_index += u32::from(has_index && self.tuning.key_index);
        seen.skipped_inputs += u32::from(skipped_inputs);
        seen.pruned_inputs += u32::from(!skipped_inputs && built.input_files.read < built.input_files.total);
        seen.pruned_table += u32::from(built.table_files.read < built.table_files.total);
        seen.kept_unchanged += u32::from(built.rows.unchanged > 0);
        seen.replaced_rows += u32::from(built.rows.updated + built.rows.deleted > 0);
        Ok(())
    }
}
