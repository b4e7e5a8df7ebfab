//! The types that DuckDB sees in a JSON document, written as `from_json` reads them.

use indexmap::IndexMap;

use super::access::duckdb_type;
use crate::dialect::kernels::nested::json::{Json, Shape, array, object};

/// The structure that some JSON values have in common.
enum Structure<'a> {
    /// A type's name. `NULL` gives way to anything, and `JSON` stands for values of unlike types.
    Named(&'static str),
    Array(Box<Structure<'a>>),
    Object(IndexMap<&'a str, Structure<'a>>),
}

use Structure::{Array, Named, Object};

const UNKNOWN: Structure = Named("NULL");
const MIXED: Structure = Named("JSON");

pub(super) fn describe_structure(json: Json) -> String {
    let mut structure = UNKNOWN;
    structure.add(json);
    structure.written()
}

impl<'a> Structure<'a> {
    fn add(&mut self, json: Json<'a>) {
        if let Named("NULL") = self {
            *self = match json.shape() {
                Shape::Array => Array(Box::new(UNKNOWN)),
                Shape::Object => Object(IndexMap::new()),
                _ => Named(duckdb_type(json)),
            };
        }
        match (&mut *self, json.shape()) {
            (_, Shape::Null) => {}
            (Array(item), Shape::Array) => json.items().for_each(|value| item.add(value)),
            (Object(members), Shape::Object) => {
                for (key, value) in json.members() {
                    members.entry(key.0).or_insert(UNKNOWN).add(value);
                }
            }
            (Named(name), _) if *name == duckdb_type(json) => {}
            (Named(name @ ("UBIGINT" | "BIGINT" | "HUGEINT" | "DOUBLE")), Shape::Number) => {
                *name = if [*name, duckdb_type(json)].contains(&"DOUBLE") { "DOUBLE" } else { "HUGEINT" };
            }
            _ => *self = MIXED,
        }
    }

    fn written(&self) -> String {
        match self {
            Named(name) => format!("\"{name}\""),
            Array(item) => array([item.written()]),
            Object(members) if members.is_empty() => MIXED.written(),
            Object(members) => object(members.iter().map(|(key, value)| (key, value.written()))),
        }
    }
}
