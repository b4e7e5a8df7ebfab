//! dbt's `Column`.

use std::fmt;
use std::sync::Arc;

use minijinja::value::{Object, ObjectRepr, Value};

use super::relation::quoted;
use crate::template::python::{Arguments, Given, text};
use crate::{Dialect, Error, Result};

const STRINGS: &str = "text,varchar,character varying,character,string";
const FLOATS: &str = "real,float,float4,float8,double,double precision";
const INTEGERS: &str = "tinyint,smallint,int,integer,bigint,hugeint,utinyint,usmallint,uinteger,ubigint,int2,int4,int8";
const DECIMALS: &str = "numeric,decimal,number";

#[derive(Debug)]
pub(super) struct Column {
    pub name: String,
    dtype: String,
    char_size: Option<i64>,
    precision: Option<i64>,
    scale: Option<i64>,
    dialect: Dialect,
}

impl Column {
    /// A column whose type is spelt as `describe` does, such as `NUMBER(38,0)`.
    pub fn described(name: &str, spelt: &str, dialect: Dialect) -> Self {
        let (name, dtype) = (name.to_owned(), spelt.to_owned());
        let mut column = Self { name, dtype, char_size: None, precision: None, scale: None, dialect };
        let sized = spelt.strip_suffix(')').and_then(|rest| rest.split_once('('));
        let sizes = |sizes: &str| sizes.split(',').map(|size| size.trim().parse().ok()).collect::<Option<Vec<i64>>>();
        if let Some((base, sizes)) = sized.and_then(|(base, written)| Some((base, sizes(written)?))) {
            match sizes[..] {
                [precision, scale] => (column.precision, column.scale) = (Some(precision), Some(scale)),
                _ => column.char_size = sizes.first().copied(),
            }
            // dbt-duckdb leaves the sizes in the type.
            if dialect == Dialect::Snowflake {
                column.dtype = base.to_owned();
            }
        }
        column
    }

    fn is(&self, types: &str) -> bool {
        let base = self.dtype.split('(').next().filter(|_| !self.dtype.ends_with(']')).unwrap_or_default();
        types.split(',').any(|name| name.eq_ignore_ascii_case(base))
    }

    fn string_size(&self) -> i64 {
        self.char_size.unwrap_or(if self.dialect == Dialect::Snowflake { 16_777_216 } else { 256 })
    }

    fn data_type(&self) -> String {
        match (self.precision, self.scale) {
            _ if self.is(STRINGS) => format!("character varying({})", self.string_size()),
            (Some(precision), Some(scale)) if !self.dtype.contains('(') => {
                format!("{}({precision},{scale})", self.dtype)
            }
            _ => self.dtype.clone(),
        }
    }

    pub fn method(&self, name: &str, arguments: &Arguments) -> Result<Option<Value>> {
        // Snowflake's integers are decimals.
        let has_integers = self.dialect != Dialect::Snowflake;
        Ok(Some(match name {
            "is_string" => self.is(STRINGS).into(),
            "is_float" => self.is(FLOATS).into(),
            "is_integer" => (has_integers && self.is(INTEGERS)).into(),
            "is_numeric" => (self.is(DECIMALS) || (!has_integers && self.is(INTEGERS))).into(),
            "is_number" => [FLOATS, INTEGERS, DECIMALS].into_iter().any(|types| self.is(types)).into(),
            "is_struct" => self.is("struct").into(),
            "string_size" if self.is(STRINGS) => self.string_size().into(),
            "string_size" => return Err(Error::query(format!("column `{}` is not text, and has no size", self.name))),
            "can_expand_to" => {
                let [other] = arguments.bind(["other_column"])?;
                let other = other.downcast_object_ref::<Self>().filter(|other| other.is(STRINGS) && self.is(STRINGS));
                other.is_some_and(|other| other.string_size() > self.string_size()).into()
            }
            "literal" => format!("{}::{}", text(&arguments.bind(["value"])?[0])?, self.data_type()).into(),
            "translate_type" | "string_type" | "numeric_type" => call(name, arguments, self.dialect)?,
            _ => return Ok(None),
        }))
    }
}

fn translate(label: &str) -> &str {
    if label.eq_ignore_ascii_case("string") { "TEXT" } else { label }
}

/// Calls `api.Column` or one of its members.
pub(super) fn call(name: &str, arguments: &Arguments, dialect: Dialect) -> Result<Value> {
    Ok(match name {
        "translate_type" => translate(arguments.bind(["dtype"])?[0].string()?).into(),
        "string_type" => format!("character varying({})", text(&arguments.bind(["size"])?[0])?).into(),
        "numeric_type" => match arguments.bind(["dtype", "precision", "scale"])? {
            [dtype, precision, scale] if precision.given().and(scale.given()).is_some() => {
                format!("{}({},{})", text(&dtype)?, text(&precision)?, text(&scale)?).into()
            }
            [dtype, ..] => dtype,
        },
        "create" | "from_description" => {
            let [column, label] =
                arguments.bind(["name", if name == "create" { "label_or_dtype" } else { "raw_data_type" }])?;
            Value::from_object(Column::described(column.string()?, translate(label.string()?), dialect))
        }
        _ => {
            let [name, dtype, sizes @ ..] =
                arguments.bind(["column", "dtype", "char_size", "numeric_precision", "numeric_scale"])?;
            let [char_size, precision, scale] = sizes.map(|size| size.as_i64());
            let (name, dtype) = (name.string()?.to_owned(), dtype.string()?.to_owned());
            Value::from_object(Column { name, dtype, char_size, precision, scale, dialect })
        }
    })
}

impl Object for Column {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(match key.as_str()? {
            "name" | "column" => Value::from(&self.name),
            "quoted" => quoted(&self.name).into(),
            "dtype" => Value::from(&self.dtype),
            "data_type" | "expanded_data_type" => self.data_type().into(),
            "char_size" => self.char_size.into(),
            "numeric_precision" => self.precision.into(),
            "numeric_scale" => self.scale.into(),
            _ => return None,
        })
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<Column {} ({})>", self.name, self.data_type())
    }
}
