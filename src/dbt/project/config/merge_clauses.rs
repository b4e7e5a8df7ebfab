//! dbt-duckdb's configs for the clauses of a merge.

use serde_json::{Map, Value as Json, json};

use super::{UpdateColumns, choose};
use crate::project::Node;
use crate::{Error, Result};

const CLAUSES: &str = "merge_clauses";
const UPDATE_CONDITION: &str = "merge_update_condition";
const INSERT_CONDITION: &str = "merge_insert_condition";
const SET_EXPRESSIONS: &str = "merge_update_set_expressions";

/// One `when` of a merge. Its SQL calls the two rows `DBT_INTERNAL_SOURCE` and `DBT_INTERNAL_DEST`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MergeClause {
    /// Which rows it is for.
    pub when: When,
    /// What they must also meet.
    pub conditions: Vec<String>,
    /// What happens to them.
    pub action: MergeAction,
}

/// Which rows a clause is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum When {
    /// A stored row, and the batch's row with its key.
    Matched,
    /// A batch row whose key is not stored.
    NotMatched,
    /// A stored row whose key is not in the batch.
    NotMatchedBySource,
}

/// What a clause does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MergeAction {
    /// Takes these columns from the batch, and gives others the values of expressions.
    Update(UpdateColumns, Vec<(String, String)>),
    /// Adds the batch's row, or else these values for these columns.
    Insert(Option<(Vec<String>, Vec<String>)>),
    /// Removes the stored row.
    Delete,
    /// Leaves the row to no later clause.
    Nothing,
    /// Fails the run with this message.
    Error(String),
}

/// The clauses of a merge, unless it has just the usual two.
pub(super) fn read(node: &Node, columns: &UpdateColumns) -> Result<Option<Vec<MergeClause>>> {
    let is_set = |key: &&str| {
        node.setting(key).is_some_and(|value| ![json!(""), json!({}), json!([]), Json::Null].contains(value))
    };
    let basic = [UPDATE_CONDITION, INSERT_CONDITION, SET_EXPRESSIONS].into_iter().find(is_set);
    let set = node.typed(SET_EXPRESSIONS, "a map of columns to SQL expressions", expressions)?.unwrap_or_default();
    let (when, action) = (When::Matched, MergeAction::Update(columns.clone(), set));
    let mut matched = vec![MergeClause { when, conditions: node.texts(UPDATE_CONDITION)?, action }];
    let (when, action) = (When::NotMatched, MergeAction::Insert(None));
    let mut unmatched = vec![MergeClause { when, conditions: node.texts(INSERT_CONDITION)?, action }];
    if !is_set(&CLAUSES) {
        return Ok(basic.map(|_| [matched, unmatched].concat()));
    }
    if let Some(key) = basic.or(["merge_update_columns", "merge_exclude_columns"].into_iter().find(is_set)) {
        return Err(node
            .config_error(key, format!("`{CLAUSES}` and `{key}` are both set"))
            .with_hint("say it all in the clauses"));
    }
    let lists = node.setting(CLAUSES).and_then(Json::as_object).ok_or_else(|| node.wrong_type(CLAUSES, "a map"))?;
    for (name, list) in lists {
        let read = || {
            let is_matched = choose(name, &[("when_matched", true), ("when_not_matched", false)])?;
            let list = list.as_array().filter(|list| !list.is_empty()).ok_or("it must be a list of clauses")?;
            let each = list.iter().map(|own| clause(own.as_object().ok_or("a clause must be a map")?, is_matched));
            Ok::<_, String>((is_matched, each.collect::<Result<_, _>>()?))
        };
        let fault = |cause: String| -> Error { node.config_error(CLAUSES, format!("in `{CLAUSES}.{name}`, {cause}")) };
        match read().map_err(fault)? {
            (true, clauses) => matched = clauses,
            (false, clauses) => unmatched = clauses,
        }
    }
    Ok(Some([matched, unmatched].concat()))
}

fn clause(map: &Map<String, Json>, is_matched: bool) -> Result<MergeClause, String> {
    const KEYS: [&str; 8] =
        ["action", "mode", "condition", "by", "update", "insert", "set_expressions", "error_message"];
    if let Some(key) = map.keys().find(|key| !KEYS.contains(&key.as_str())) {
        return Err(format!("a clause has no `{key}`; its keys are {}", KEYS.join(", ")));
    }
    let map = Json::Object(map.clone());
    let word = |key: &str| map[key].as_str().unwrap_or_default().to_lowercase();
    let when = match (is_matched, word("by").as_str()) {
        (true, "") => When::Matched,
        (false, "" | "target") => When::NotMatched,
        (false, "source") => When::NotMatchedBySource,
        _ => return Err("`by` is `source` or `target`, and only for rows that are not matched".to_owned()),
    };
    let set = |holder: &Json| match &holder["set_expressions"] {
        Json::Null => Ok(Vec::new()),
        set => expressions(set).ok_or("`set_expressions` must be a map of columns to SQL expressions"),
    };
    let is_explicit = || match word("mode").as_str() {
        "" | "by_name" | "by_position" | "star" => Ok(false),
        "explicit" => Ok(true),
        _ => Err("`mode` is `by_name`, `by_position`, `star` or `explicit`"),
    };
    let action = match (word("action").as_str(), when) {
        ("update", When::Matched) if is_explicit()? => {
            let columns = match (texts(&map["update"]["include"])?, texts(&map["update"]["exclude"])?) {
                (only, except) if only.is_empty() => UpdateColumns::Except(except),
                (only, except) if except.is_empty() => UpdateColumns::Only(only),
                _ => return Err("an update has `include` or `exclude`, and not both".to_owned()),
            };
            MergeAction::Update(columns, set(&map["update"])?)
        }
        ("update", When::Matched) => MergeAction::Update(UpdateColumns::All, Vec::new()),
        ("update", When::NotMatchedBySource) => MergeAction::Update(UpdateColumns::Only(Vec::new()), set(&map)?),
        ("insert", When::NotMatched) if is_explicit()? => {
            MergeAction::Insert(Some((texts(&map["insert"]["columns"])?, texts(&map["insert"]["values"])?)))
        }
        ("insert", When::NotMatched) => MergeAction::Insert(None),
        ("delete", When::Matched | When::NotMatchedBySource) => MergeAction::Delete,
        ("do_nothing", _) => MergeAction::Nothing,
        ("error", _) => MergeAction::Error(map["error_message"].as_str().unwrap_or_default().to_owned()),
        (_, When::NotMatched) => return Err("a new row's `action` is `insert`, `do_nothing` or `error`".to_owned()),
        _ => return Err("a stored row's `action` is `update`, `delete`, `do_nothing` or `error`".to_owned()),
    };
    Ok(MergeClause { when, conditions: texts(&map["condition"])?, action })
}

/// SQL, which YAML may have read as a number or a flag.
fn sql(value: &Json) -> Option<String> {
    (!value.is_array() && !value.is_object()).then(|| crate::project::node::spelled(value))
}

fn texts(value: &Json) -> Result<Vec<String>, &'static str> {
    match value {
        Json::Null => Some(Vec::new()),
        Json::Array(items) => items.iter().map(sql).collect(),
        one => sql(one).map(|text| [text].into_iter().filter(|text| !text.is_empty()).collect()),
    }
    .ok_or("a condition, a column or a value must be text")
}

fn expressions(map: &Json) -> Option<Vec<(String, String)>> {
    map.as_object()?.iter().map(|(column, value)| Some((column.clone(), sql(value)?))).collect()
}
