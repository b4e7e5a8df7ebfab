//! dbt's and Jinja's global functions, and the dispatch of calls to dbt's objects.

use md5::{Digest, Md5};
use minijinja::Value;
use serde_json::Value as Json;

use super::column::{self, Column};
use super::table::{Table, TableColumn};
use super::{Cycler, Relation, relation};
use crate::template::eval::Machine;
use crate::template::limits::{spend, spend_on};
use crate::template::python::json::{JsonStyle, to_json};
use crate::template::python::operators::{equal, position};
use crate::template::python::{
    Arguments, Dict, Given, Sequence, Shape, datetime, entries, items, iterators, regex, text,
};
use crate::template::{Reference, from_json};
use crate::{Error, Result};

impl Machine<'_> {
    /// Calls what `names` lists as `path`.
    pub fn call_function(&mut self, path: &str, arguments: &Arguments) -> Result<Value> {
        let (owner, name) = path.split_once('.').unwrap_or(("", path));
        let made = match (owner, name.split_once('.').unwrap_or((name, ""))) {
            ("", ("config" | "var" | "env_var" | "doc" | "render", _)) | ("config" | "var", _) => {
                return self.setting(path, arguments);
            }
            ("" | "dict", _) => self.call_global(name, arguments),
            ("adapter", _) => match self.adapter_macro(name) {
                Some(own) => {
                    let named = arguments.named.iter().map(|(_, value)| value);
                    let positional = arguments.positional.iter().chain(named).cloned().collect();
                    self.call(&own, Arguments { positional, named: Default::default() })
                }
                None => self.adapter(name, arguments),
            },
            ("exceptions", _) => self.raise(name, arguments),
            ("api", ("Relation", name)) => relation::call(name, arguments, self.session.node(path)?.dialect),
            ("api", (_, name)) => column::call(name, arguments, self.session.node(path)?.dialect),
            (_, (_, "")) => Err(Error::query(format!("`{path}` is a module, and cannot be called"))),
            (_, ("datetime", name)) => datetime::call(name, arguments),
            (_, ("pytz", _)) => datetime::call("pytz", arguments),
            (_, ("re", name)) => regex::call(name, arguments),
            (_, (_, name)) => iterators::call(name, arguments),
        }?;
        spend_on(&made).map(|()| made)
    }

    /// Calls a method, if the value is one of dbt's and has it.
    pub fn dbt_method(&self, owner: &Value, name: &str, arguments: &Arguments) -> Result<Option<Value>> {
        if let Some(relation) = owner.downcast_object_ref::<Relation>() {
            relation.method(name, arguments)
        } else if let Some(column) = owner.downcast_object_ref::<Column>() {
            column.method(name, arguments)
        } else if let Some(table) = owner.downcast_object_ref::<Table>() {
            table.method(name, arguments, &mut self.session.observed.borrow_mut().logs)
        } else if let Some(column) = owner.downcast_object_ref::<TableColumn>() {
            column.method(name)
        } else {
            Ok(owner.downcast_object_ref::<Cycler>().and_then(|cycler| cycler.method(name)))
        }
    }

    fn call_global(&mut self, name: &str, arguments: &Arguments) -> Result<Value> {
        let session = self.session;
        Ok(match name {
            "ref" | "source" => Value::from_object(session.relation(&reference(name, arguments)?)?),
            "is_incremental" => {
                session.observed.borrow_mut().calls_is_incremental = true;
                session.node(name)?.is_incremental.into()
            }
            "return" => {
                let [value] = arguments.bind(["data"])?;
                self.returned = self.macro_package.map(|_| value);
                return Err(Error::query("`return()` works only in a macro of the macros folder"));
            }
            "log" => {
                let [message, info] = arguments.bind(["msg", "info"])?;
                if info.is_true() { self.log(&message)? } else { "".into() }
            }
            "print" => self.log(&arguments.bind(["msg"])?[0])?,
            "debug" => "".into(),
            "zip" if !arguments.positional.iter().all(is_iterable) => arguments.keyword("default").into(),
            "range" | "zip" | "zip_strict" => iterators::call(name.trim_end_matches("_strict"), arguments)?,
            "set" | "set_strict" => match arguments.bind(["value", "default"])? {
                [value, default] if name == "set" && !is_iterable(&value) => default.or_none(),
                [value, _] => Sequence::set(items(&value)?)?,
            },
            "dict" | "namespace" => Dict::of(arguments.entries()?),
            "fromkeys" => {
                let [keys, value] = arguments.bind(["iterable", "value"])?;
                Dict::checked(items(&keys)?.into_iter().map(|key| (key, value.clone().or_none())).collect())?
            }
            "cycler" => Cycler::over(&arguments.positional),
            "joiner" => Cycler::joiner(arguments.bind(["sep"])?[0].string_or(", ")?),
            "local_md5" => {
                let [value] = arguments.bind(["value"])?;
                spend_on(&value)?;
                hex::encode(Md5::digest(value.string()?)).into()
            }
            "tojson" | "toyaml" => {
                let [value, _, sort_keys] = arguments.bind(["value", "default", "sort_keys"])?;
                let style = JsonStyle { sort_keys: sort_keys.is_true(), indent: None };
                Value::from(if name == "tojson" { style.write(&value)? } else { to_yaml(&value, style.sort_keys)? })
            }
            "fromjson" | "fromyaml" => {
                let [value, default] =
                    arguments.bind([if name == "fromjson" { "string" } else { "value" }, "default"])?;
                let written = text(&value)?;
                spend(written.len())?;
                let read: Option<Json> = match name {
                    "fromjson" => serde_json::from_str(&written).ok(),
                    _ => serde_saphyr::from_str(&written).ok(),
                };
                read.as_ref().map_or(default.or_none(), from_json)
            }
            "diff_of_two_dicts" => difference(&arguments.bind(["dict_a", "dict_b"])?)?,
            "try_or_compiler_error" => {
                let positional = arguments.positional.get(2..).unwrap_or_default().to_vec();
                let [message, function] = [0, 1].map(|at| arguments.positional.get(at).cloned().unwrap_or_default());
                let message = text(&message)?;
                self.call(&function, Arguments { positional, named: arguments.named.clone() })
                    .map_err(|_| Error::project(message))?
            }
            "load_result" => {
                let [name] = arguments.bind(["name"])?;
                session.memory.borrow().results.get(&*text(&name)?).cloned().into()
            }
            "store_result" | "store_raw_result" => self.store_result(name, arguments)?,
            _ => return Err(Error::query(format!("incx does not support calling `{name}()`"))),
        })
    }

    fn log(&self, message: &Value) -> Result<Value> {
        spend(100).and_then(|()| spend_on(message))?;
        self.session.observed.borrow_mut().logs.push(text(message)?.into_owned());
        Ok("".into())
    }

    fn raise(&self, name: &str, arguments: &Arguments) -> Result<Value> {
        let first = arguments.get(0, "msg").cloned().unwrap_or_default();
        let second = arguments.get(1, "expected_type").cloned().unwrap_or_default();
        Err(Error::project(match name {
            "warn" => return self.log(&first),
            "relation_wrong_type" => format!("{} exists, but is not a {}", text(&first)?, text(&second)?),
            _ => text(&first)?.trim().to_owned(),
        }))
    }
}

fn is_iterable(value: &Value) -> bool {
    !value.is_none() && value.try_iter().is_ok()
}

fn reference(function: &str, arguments: &Arguments) -> Result<Reference> {
    let names: Option<Vec<_>> = arguments.positional.iter().map(Value::as_str).collect();
    let Some(mut reference) = names.and_then(|names| Reference::from_call(function, &names)) else {
        return Err(Error::query(format!(
            "`{function}()` was given {}",
            text(&Shape::List.of(&arguments.positional))?
        ))
        .with_hint("write `ref('model')`, `ref('package', 'model')` or `source('source', 'table')`"));
    };
    let given = ["version", "v"].into_iter().find_map(|name| arguments.keyword(name)?.given());
    if let (Reference::Ref { version, .. }, Some(given)) = (&mut reference, given) {
        *version = Some(text(given)?.into_owned());
    }
    Ok(reference)
}

fn to_yaml(value: &Value, sort_keys: bool) -> Result<String> {
    let mut json = to_json(value)?;
    if sort_keys {
        json.sort_all_objects();
    }
    serde_saphyr::to_string(&json).map_err(|error| Error::query(format!("`toyaml()` cannot write this value: {error}")))
}

/// For each key, the items of the first dict's list that the second's lacks, whatever their case.
fn difference([first, second]: &[Value; 2]) -> Result<Value> {
    let folded = |value: &Value| value.as_str().map_or_else(|| value.clone(), |text| text.to_lowercase().into());
    let mut left = Vec::new();
    for (key, list) in entries(first)? {
        let (mut others, mut kept) = (Vec::new(), Vec::new());
        for (other_key, list) in entries(second)? {
            if equal(&folded(&key), &folded(&other_key))? {
                others.extend(items(&list)?.iter().map(folded));
            }
        }
        for item in items(&list)? {
            spend(others.len())?;
            kept.extend(position(&others, &folded(&item))?.is_none().then_some(item));
        }
        left.extend((!kept.is_empty()).then(|| (key, Shape::List.of(kept))));
    }
    Ok(Dict::of(left))
}
