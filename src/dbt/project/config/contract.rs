//! An enforced contract: the columns that a model promises, and the constraints on them.

use serde::Serialize;
use serde_json::Value as Json;

use crate::project::{Node, items, spelled};
use crate::template::sql_identifier;
use crate::{Dialect, Error, Result};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Contract {
    /// Each column's name and SQL type, in the table's order.
    pub columns: Vec<(String, String)>,
    pub not_null: Vec<String>,
    /// SQL conditions.
    pub checks: Vec<String>,
    /// Sets of columns whose values no two rows share, unless one is NULL.
    pub unique: Vec<Vec<String>>,
}

#[doc(hidden)]
impl Node {
    pub fn contract(&self, dialect: Dialect) -> Result<Option<Contract>> {
        let enforced = self.setting("contract").map(|contract| contract.as_object().map(|map| map.get("enforced")));
        match enforced {
            None | Some(Some(None | Some(Json::Null | Json::Bool(false)))) => return Ok(None),
            Some(Some(Some(Json::Bool(true)))) => {}
            _ => return Err(self.wrong_type("contract", "a map such as {enforced: true}")),
        }
        let contract = Contract::read(&self.properties, dialect, self.text("materialized")? != Some("view"));
        contract.map(Some).map_err(|error| error.at(self.origin("contract").location()))
    }

    /// Whether its table may be brought up to date from its inputs' changes, as the `maintain` config says.
    pub fn is_maintained(&self) -> Result<bool> {
        Ok(self.flag("maintain")?.unwrap_or(true))
    }

    /// The columns or expressions of each of dbt-duckdb's `indexes` that is `unique`, and so is a constraint.
    pub fn unique_indexes(&self, dialect: Dialect) -> Result<Vec<Vec<String>>> {
        let applies = dialect == Dialect::DuckDb && self.text("materialized")? != Some("view");
        let indexes = self.setting("indexes").filter(|_| applies).into_iter().flat_map(items);
        let wrong = || self.wrong_type("indexes", "a list of maps with `columns`");
        let parts = |index: &Json| {
            let parts: Option<Vec<_>> = items(&index["columns"]).map(|part| part.as_str().map(str::to_owned)).collect();
            parts.filter(|parts| !parts.is_empty()).ok_or_else(wrong)
        };
        indexes.filter(|index| index["unique"] == true).map(parts).collect()
    }
}

impl Contract {
    /// A view has no constraints, whatever its properties say.
    fn read<'a>(properties: &'a Json, dialect: Dialect, is_table: bool) -> Result<Self> {
        let mut contract = Self::default();
        let constraints = |entry: &'a Json| items(&entry["constraints"]).filter(|_| is_table);
        for column in items(&properties["columns"]) {
            let name = spelled(&column["name"]).trim_matches('"').to_owned();
            let data_type = column["data_type"].as_str().ok_or_else(|| {
                Error::query(format!("the contract is enforced, and column `{name}` has no `data_type`"))
            })?;
            contract.columns.push((name.clone(), data_type.to_owned()));
            if let Some(most) = text_length(data_type).filter(|_| is_table && dialect == Dialect::Snowflake) {
                contract.checks.push(format!("length({}) <= {most}", sql_identifier(&name, Dialect::DuckDb)));
            }
            for constraint in constraints(column) {
                contract.constrain(constraint, vec![name.clone()], dialect)?;
            }
        }
        if contract.columns.is_empty() {
            return Err(Error::query("the contract is enforced, and the model's properties list no columns")
                .with_hint("list each column under `columns`, with its `name` and `data_type`"));
        }
        for constraint in constraints(properties) {
            let columns = items(&constraint["columns"]).filter_map(Json::as_str);
            contract.constrain(constraint, columns.map(|name| name.trim_matches('"').to_owned()).collect(), dialect)?;
        }
        Ok(contract)
    }

    fn constrain(&mut self, constraint: &Json, columns: Vec<String>, dialect: Dialect) -> Result<()> {
        let kind = constraint["type"].as_str().unwrap_or_default();
        let needs = |key: &str| Error::query(format!("a `{kind}` constraint needs `{key}`"));
        match kind {
            "check" => self.checks.push(constraint["expression"].as_str().ok_or_else(|| needs("expression"))?.into()),
            "not_null" | "primary_key" | "unique" if columns.is_empty() => return Err(needs("columns")),
            "not_null" => self.not_null.extend(columns),
            // Snowflake records these, and lets any rows in.
            "primary_key" | "unique" | "foreign_key" if dialect == Dialect::Snowflake => {}
            "primary_key" => {
                self.not_null.extend(columns.iter().cloned());
                self.unique.push(columns);
            }
            "unique" => self.unique.push(columns),
            "foreign_key" | "custom" => {
                return Err(Error::query(format!("incx does not enforce `{kind}` constraints"))
                    .with_hint("remove it, and check the rows with a data test such as `relationships`"));
            }
            _ => {
                return Err(Error::query(format!("{constraint} is not a constraint"))
                    .with_hint("give it a `type`: `not_null`, `check`, `unique`, `primary_key` or `foreign_key`"));
            }
        }
        Ok(())
    }
}

/// The `n` of `varchar(n)` and its synonyms.
fn text_length(data_type: &str) -> Option<u64> {
    let (name, length) = data_type.trim().strip_suffix(')')?.split_once('(')?;
    let name = name.trim().to_lowercase();
    length.trim().parse().ok().filter(|_| name.contains("char") || name == "string" || name == "text")
}
