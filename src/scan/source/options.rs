//! The named arguments of `read_parquet`, `read_csv` and `read_json`. One that we would have to ignore is refused.

use arrow::datatypes::DataType;
use chrono::format::StrftimeItems;
use datafusion::sql::sqlparser::ast::{Expr, Value};
use datafusion::sql::sqlparser::dialect::DuckDbDialect;
use datafusion::sql::sqlparser::parser::Parser as SqlParser;

use super::{FileFormat, FileSet};
use crate::scan::text::{Layout, Parser};
use crate::{Error, Result};
use incx_storage::format::ColumnType;

/// Types by column name. Those of a list have no name, and go by position.
pub type Types = Vec<(Option<String>, ColumnType)>;

#[derive(Default)]
pub struct Options {
    pub parser: Parser,
    pub types: Types,
    /// Whether `types` lists all the columns.
    pub only_typed: bool,
    pub all_text: bool,
    pub ignore_folders: bool,
    pub folder_types: Types,
    pub folders_as_text: bool,
    /// The column that holds each row's path.
    pub filename: Option<String>,
}

/// The error is what the value should have been.
type Parsed<T> = Result<T, &'static str>;

impl Options {
    pub fn new(files: &FileSet<'_>) -> Result<Self> {
        let mut options = Self::default();
        options.parser.csv = (files.format == FileFormat::Csv).then(Layout::default);
        options.parser.spelling.time_zone = files.time_zone;
        options.parser.spelling.keeps_offsets = files.keeps_offsets;
        for (name, value) in files.options {
            let refusal = || Error::query(format!("the file option `{name} = {value}` is not supported"));
            match options.set(files, name, value) {
                Ok(true) => {}
                Ok(false) => return Err(refusal()),
                Err(wanted) => return Err(refusal().with_hint(format!("give it {wanted}"))),
            }
        }
        Ok(options)
    }

    /// Sets one option. Returns false if the format has no such option.
    fn set(&mut self, files: &FileSet<'_>, name: &str, value: &str) -> Parsed<bool> {
        let (is_text, word) = (files.format != FileFormat::Parquet, value.to_lowercase());
        match name {
            "hive_partitioning" => self.ignore_folders = !flag(value)?,
            "hive_types" => self.folder_types = types(value, files.parse_type)?,
            "hive_types_autocast" => self.folders_as_text = !flag(value)?,
            "filename" => self.filename = flag(value).map_or(Some(value), |on| on.then_some(name)).map(str::to_owned),
            // Columns are always matched by name, and every row is always sampled.
            "union_by_name" => drop(flag(value)?),
            "sample_size" | "maximum_sample_files" | "max_line_size" | "maximum_object_size" if is_text => {}
            "auto_detect" | "parallel" if is_text => drop(flag(value)?),
            "ignore_errors" | "normalize_names" | "binary_as_string" => return Ok(flag(value) == Ok(false)),
            "encoding" if is_text => return matches!(&*word, "utf-8" | "utf8").then_some(true).ok_or("'utf-8'"),
            "compression" if is_text => self.parser.compression = compression(&word)?.map(str::to_owned),
            "dateformat" | "date_format" | "timestampformat" | "timestamp_format" if is_text => {
                self.parser.spelling.formats.extend(time_format(value)?);
            }
            "columns" if is_text => {
                (self.types, self.only_typed) = (types(value, files.parse_type)?, true);
                let names = self.types.iter().map(|(name, _)| name.clone()).collect::<Option<_>>().ok_or(TYPES)?;
                self.parser.csv.iter_mut().for_each(|layout| layout.names = Vec::clone(&names));
            }
            // A file's first character tells these apart.
            "format" if files.format == FileFormat::Json => {
                return Ok(matches!(&*word, "auto" | "array" | "newline_delimited" | "nd" | "unstructured"));
            }
            "records" if files.format == FileFormat::Json => return Ok(matches!(&*word, "auto" | "true")),
            _ => return self.set_for_csv(files, name, value),
        }
        Ok(true)
    }

    fn set_for_csv(&mut self, files: &FileSet<'_>, name: &str, value: &str) -> Parsed<bool> {
        let Some(layout) = &mut self.parser.csv else { return Ok(false) };
        match name {
            "delim" | "sep" | "delimiter" => layout.delimiter = Some(mark(value)?.ok_or(MARK)?),
            "quote" => layout.quote = mark(value)?,
            "escape" => layout.escape = mark(value)?,
            "header" => layout.header = Some(flag(value)?),
            "skip" => layout.skip = value.parse().map_err(|_| "a number of lines")?,
            "names" | "column_names" => layout.names = texts(value).ok_or("a list such as ['id', 'name']")?,
            "nullstr" | "null" => layout.nulls = texts(value).unwrap_or_else(|| vec![value.to_owned()]),
            "null_padding" => layout.null_padding = flag(value)?,
            "new_line" => return Ok(matches!(value, "\\n" | "\\r\\n" | "\\r" | "\n" | "\r\n" | "\r")),
            "strict_mode" => return flag(value),
            "allow_quoted_nulls" => layout.quoted_nulls = Some(flag(value)?),
            "types" | "dtypes" | "column_types" => self.types = types(value, files.parse_type)?,
            "all_varchar" => self.all_text = flag(value)?,
            "decimal_separator" if matches!(value, "." | ",") => self.parser.spelling.decimal_comma = value == ",",
            _ => return Ok(false),
        }
        Ok(true)
    }
}

const MARK: &str = "one ASCII character";
const TYPES: &str = "types that a table can store, as in {'id': 'bigint', 'day': 'date'}";

fn flag(value: &str) -> Parsed<bool> {
    match value.to_lowercase().as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err("true or false"),
    }
}

fn mark(value: &str) -> Parsed<Option<u8>> {
    match value.as_bytes() {
        [] => Ok(None),
        b"\\t" => Ok(Some(b'\t')),
        [byte] if !matches!(byte, b'\n' | b'\r') => Ok(Some(*byte)),
        _ => Err(MARK),
    }
}

/// The ending of the names of files that are compressed in this way.
fn compression(name: &str) -> Parsed<Option<&'static str>> {
    match name {
        "auto" | "auto_detect" => Ok(None),
        "none" | "uncompressed" => Ok(Some("")),
        "gzip" => Ok(Some("gz")),
        "zstd" => Ok(Some("zst")),
        _ => Err("'gzip', 'zstd', 'none' or 'auto'"),
    }
}

/// DuckDB's format as chrono's. ISO 8601 needs none.
fn time_format(format: &str) -> Parsed<Option<String>> {
    const WANTED: &str = "a format such as '%d/%m/%Y %H:%M:%S'";
    if format.eq_ignore_ascii_case("iso") {
        return Ok(None);
    }
    let format = [".%f", ".%g", ".%n"].iter().fold(format.replace("%z", "%#z"), |text, part| text.replace(part, "%.f"));
    let is_shared = |code: &str| code.starts_with(|c| "aAbBdHIjmMpSyY-.#".contains(c));
    let is_valid = format.split('%').skip(1).all(is_shared) && StrftimeItems::new(&format).parse().is_ok();
    if is_valid && format.contains('%') { Ok(Some(format)) } else { Err(WANTED) }
}

fn literal(sql: &str) -> Option<Expr> {
    SqlParser::new(&DuckDbDialect).try_with_sql(sql).ok()?.parse_expr().ok()
}

fn text(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Value(literal) if literal.value != Value::Null => literal.value.clone().into_string(),
        Expr::Identifier(word) => Some(word.value.clone()),
        _ => None,
    }
}

fn texts(list: &str) -> Option<Vec<String>> {
    let Expr::Array(list) = literal(list)? else { return None };
    list.elem.iter().map(text).collect()
}

fn types(value: &str, parse_type: fn(&str) -> Result<DataType>) -> Parsed<Types> {
    let kind = |name: &Expr| ColumnType::of(&parse_type(&text(name)?).ok()?);
    let types = match literal(value) {
        Some(Expr::Array(list)) => list.elem.iter().map(|name| Some((None, kind(name)?))).collect(),
        Some(Expr::Dictionary(fields)) => {
            fields.iter().map(|field| Some((Some(field.key.value.clone()), kind(&field.value)?))).collect()
        }
        _ => None,
    };
    types.ok_or(TYPES)
}
