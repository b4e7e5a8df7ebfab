//! Table functions that make rows from the values of another row.

use arrow::datatypes::DataType::{self, Boolean, Int64, Struct};
use arrow::datatypes::Field;
use datafusion::logical_expr::Expr;
use itertools::Itertools;

use super::access::duckdb_type;
use super::list::{as_list, zip};
use super::split::{pieces, series, tokens};
use super::{As, arguments};
use crate::dialect::functions::Call;
use crate::dialect::kernels::nested::json::{Json, Shape, count_values};
use crate::dialect::kernels::nested::json_path::Path;
use crate::dialect::kernels::nested::json_reader::{deeper, spelt};
use crate::dialect::kernels::per_row::{Cell, NullableRow, PerRow};
use crate::dialect::meaning::Typed;
use crate::dialect::types::{JSON, TEXT, list_of};
use crate::{Error, Result};
use incx_storage::format::Dialect::{self, DuckDb, Snowflake};

/// A list with a struct for each row that a function gives, and the columns of those rows.
pub(in crate::dialect) struct Rows {
    pub list: Typed,
    pub columns: Vec<(String, Typed)>,
}

/// The expressions from which a table function's columns are made.
pub(in crate::dialect) struct Parts {
    /// One struct of the list.
    pub item: Expr,
    /// The number of the row that the list was made from.
    pub row_number: Typed,
}

/// The names of a function's parameters, if the dialect has it. Only the first is always needed.
pub(in crate::dialect) fn parameters(name: &str, dialect: Dialect) -> Option<&'static [&'static str]> {
    Some(match (dialect, name) {
        (Snowflake, "flatten") => &["input", "path", "outer", "recursive", "mode"],
        (Snowflake, "split_to_table" | "strtok_split_to_table") => &["string", "delimiter"],
        (DuckDb, "unnest") => &["list"],
        (DuckDb, "json_each" | "json_tree") => &["json", "path"],
        (DuckDb, "range" | "generate_series") => &["start", "stop", "step"],
        _ => return None,
    })
}

/// The rows of a function that has [`parameters`]. An argument that was left out is `None`.
pub(in crate::dialect) fn rows(
    name: &str,
    args: Vec<Option<Typed>>,
    parts: Parts,
    with_ordinality: bool,
) -> Result<Rows> {
    let dialect = if parameters(name, DuckDb).is_some() { DuckDb } else { Snowflake };
    let call = Call::new(name, dialect, args.iter().flatten().cloned().collect(), Default::default());
    let or = |at: usize, default: Typed| args.get(at).cloned().flatten().unwrap_or(default);
    let (list, names) = match name {
        "flatten" => {
            let flag = |at| or(at, Typed::literal(false)).cast(&Boolean, dialect);
            let text = |at, default| or(at, Typed::text(default)).cast(&TEXT, dialect);
            return flatten(
                [As::Document.convert(call.arg(0), dialect)?, text(1, "")?, flag(2)?, flag(3)?, text(4, "both")?],
                parts,
            );
        }
        "json_each" | "json_tree" if !with_ordinality => {
            return json_rows(call.cast(0, &JSON)?, or(1, Typed::text("$")), name == "json_tree", parts.item);
        }
        "split_to_table" if call.has(1) => (pieces(arguments(&call, &[As::Text])?), ["value", "index"]),
        "strtok_split_to_table" => (tokens(arguments(&call, &[As::Text])?), ["value", "index"]),
        "unnest" => (as_list(call.arg(0))?, [name, "ordinality"]),
        "range" | "generate_series" => (series(&call, name != "range")?, [name, "ordinality"]),
        _ => return Err(call.mismatch()),
    };
    if dialect == DuckDb && !with_ordinality {
        return Ok(Rows { columns: vec![(name.to_owned(), Typed::new(parts.item, list.item_type()))], list });
    }
    let numbers = PerRow::nullable("ordinality", |row| Cell::several((1..=row.length(0)?).map(Cell::count)));
    let list = zip(vec![list.clone(), Typed::kernel(numbers, [list], list_of(Int64))], false)?;
    let fields = Typed::new(parts.item, list.item_type()).fields();
    let mut columns = names.into_iter().zip(fields).map(|(name, (_, value))| (name.to_owned(), value)).collect_vec();
    if dialect == Snowflake {
        columns.push(("seq".to_owned(), parts.row_number));
        columns.reverse();
    }
    Ok(Rows { list, columns })
}

pub(super) fn list_of_structs(fields: &[(&str, DataType)]) -> DataType {
    list_of(Struct(fields.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true)).collect()))
}

/// Snowflake's `flatten`. A row has only the place of its `this`, which is cut from the input if it is asked for.
fn flatten(args: [Typed; 5], parts: Parts) -> Result<Rows> {
    let input = args[0].clone();
    let fields =
        [("key", TEXT), ("path", TEXT), ("index", Int64), ("value", JSON), ("start", Int64), ("length", Int64)];
    let list = Typed::kernel(PerRow::nullable("flatten", flatten_row), args, list_of_structs(&fields));
    let mut columns = Typed::new(parts.item, list.item_type()).fields();
    let place = columns.split_off(4).into_iter().map(|(_, value)| value);
    let cut = PerRow::nullable("this", |row| {
        Cell::text(row.json(0)?.0.get(row.integer(1)? as usize..)?.get(..row.integer(2)? as usize)?)
    });
    columns.push(("this".to_owned(), Typed::kernel(cut, [input].into_iter().chain(place), JSON)));
    columns.insert(0, ("seq".to_owned(), parts.row_number));
    Ok(Rows { list, columns })
}

struct Flattener<'a> {
    input: Json<'a>,
    recursive: bool,
    /// The shape, array or object, that is left whole.
    skipped: Option<Shape>,
    rows: Vec<Option<Cell<'a>>>,
}

fn flatten_row<'a>(row: &NullableRow<'a>) -> Option<Cell<'a>> {
    let skipped = match row.text(4)?.to_lowercase().as_str() {
        "both" => None,
        "array" => Some(Shape::Object),
        "object" => Some(Shape::Array),
        other => return Cell::fail(Error::data(format!("'{other}' is not 'object', 'array' or 'both'"))),
    };
    let (input, path) = (row.json(0).unwrap_or(Json("")), row.text(1)?);
    let mut flattener = Flattener { input, recursive: row.boolean(3) == Some(true), skipped, rows: Vec::new() };
    let this = Path::parse(path, Snowflake).map(|path| path.find(input));
    match this.and_then(|this| this.map_or(Ok(()), |this| flattener.expand(this, path, 0)).map(|()| this)) {
        Ok(this) if flattener.rows.is_empty() && row.boolean(2) == Some(true) => {
            let this = this.filter(|this| this.is_nested());
            flattener.push([None, this.and(Cell::text(path)), None, None], this);
        }
        Ok(_) => {}
        Err(error) => return Cell::fail(error),
    }
    Some(Cell::Several(flattener.rows))
}

impl<'a> Flattener<'a> {
    fn push(&mut self, cells: [Option<Cell<'a>>; 4], this: Option<Json>) {
        let place = this.map(|this| [this.offset_in(self.input), this.0.len()].map(Cell::count));
        self.rows.push(Cell::several(cells.into_iter().chain(place.into_iter().flatten())));
    }

    fn expand(&mut self, this: Json<'a>, path: &str, depth: usize) -> Result<()> {
        if Some(this.shape()) == self.skipped {
            return Ok(());
        }
        let items = this.items().enumerate().map(|(index, value)| (None, Some(index), value));
        let members = this.members().map(|(key, value)| (Some(key.text()), None, value));
        for (key, index, value) in items.chain(members).filter(|(.., value)| value.defined().is_some()) {
            let path = match &key {
                Some(key) if !is_plain(key) => format!("{path}['{key}']"),
                Some(key) if path.is_empty() => key.to_string(),
                Some(key) => format!("{path}.{key}"),
                None => format!("{path}[{}]", index.unwrap_or(0)),
            };
            let inner = (self.recursive && value.is_nested()).then(|| path.clone());
            self.push(
                [key.map(Cell::Text), Cell::text(path), index.and_then(Cell::count), Cell::text(value.0)],
                Some(this),
            );
            if let Some(path) = inner {
                self.expand(value, &path, deeper(depth)?)?;
            }
        }
        Ok(())
    }
}

/// Whether a key needs no quotes in a path.
fn is_plain(key: &str) -> bool {
    key.starts_with(|c: char| c.is_ascii_alphabetic())
        && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// A value that `json_each` or `json_tree` gives a row for.
struct Node<'a> {
    key: Option<String>,
    value: Json<'a>,
    parent: Option<i64>,
    /// The path of the array or object that holds the value, and the step from there.
    path: String,
    step: String,
}

fn children<'a>(this: Json<'a>, path: &str, parent: Option<i64>) -> Vec<Node<'a>> {
    let items = this.items().enumerate().map(|(at, value)| (at.to_string(), format!("[{at}]"), value));
    let members = this.members().map(|(key, value)| {
        let step = if is_plain(&key.text()) { format!(".{}", key.text()) } else { format!(".{}", key.0) };
        (key.text().into_owned(), step, value)
    });
    let node = |(key, step, value)| Node { key: Some(key), value, parent, path: path.to_owned(), step };
    items.chain(members).map(node).collect()
}

/// DuckDB's `json_each`, or at every depth its `json_tree`. An `id` counts the keys and values before a value in its
/// document.
fn json_rows(document: Typed, path: Typed, is_tree: bool, item: Expr) -> Result<Rows> {
    let each = PerRow::nullable(format!("json_rows {is_tree}"), move |row| {
        let (document, path) = (row.json(0)?, row.text(1)?);
        let this = match Path::parse(path, DuckDb) {
            Ok(parsed) if path.starts_with('$') && !parsed.has_wildcard() => parsed.find(document)?,
            _ => {
                return Cell::fail(Error::data(format!(
                    "`json_each` and `json_tree` take a path from `$` to one value, not '{path}'"
                )));
            }
        };
        let mut unseen = match is_tree || !this.is_nested() {
            true => vec![Node { key: None, value: this, parent: None, path: path.to_owned(), step: String::new() }],
            false => children(this, path, None).into_iter().rev().collect(),
        };
        let (mut rows, mut counted, mut id) = (Vec::new(), 0, 0);
        while let Some(Node { key, value, parent, path, step }) = unseen.pop() {
            let (start, full_path) = (value.offset_in(document), format!("{path}{step}"));
            id += count_values(&document.0[std::mem::replace(&mut counted, start)..start]);
            if is_tree {
                unseen.extend(children(value, &full_path, Some(id)).into_iter().rev());
            }
            let atom = value.present().filter(|value| !value.is_nested());
            rows.push(Cell::several([
                key.and_then(Cell::text),
                Cell::text(spelt(value, DuckDb)),
                Cell::text(duckdb_type(value)),
                atom.and_then(|atom| Cell::text(spelt(atom, DuckDb))),
                Some(Cell::Integer(id)),
                parent.map(Cell::Integer),
                Cell::text(full_path),
                Cell::text(path),
            ]));
        }
        Some(Cell::Several(rows))
    });
    let names = ["key", "value", "type", "atom", "id", "parent", "fullkey", "path"];
    let fields = names.into_iter().zip([TEXT, JSON, TEXT, JSON, Int64, Int64, TEXT, TEXT]).collect_vec();
    let list = Typed::kernel(each, [document, path.cast(&TEXT, DuckDb)?], list_of_structs(&fields));
    Ok(Rows { columns: Typed::new(item, list.item_type()).fields(), list })
}
