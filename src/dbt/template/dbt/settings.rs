//! What a project sets and its templates read: configs, vars, environment variables and docs blocks.

use minijinja::value::{Value, ValueKind};
use serde_json::Value as Json;

use crate::template::environment::SECRET_PREFIX;
use crate::template::eval::Machine;
use crate::template::limits::spend;
use crate::template::parser::compile;
use crate::template::python::json::to_json;
use crate::template::python::{Arguments, Given, mutable, text};
use crate::template::{Excerpt, SourceFile, from_json, has_jinja};
use crate::{Error, Result};

/// How deep vars and docs may refer to others.
const MAX_NESTING: usize = 16;

impl Machine<'_> {
    pub(super) fn setting(&mut self, path: &str, arguments: &Arguments) -> Result<Value> {
        if path == "config" {
            return self.configure(arguments);
        }
        let name = ["name", "var_name", "var", "string"].into_iter().find_map(|keyword| arguments.get(0, keyword));
        let name = name.map(text).transpose()?.unwrap_or_default();
        let default = arguments.get(1, "default").cloned();
        match path {
            "var" => self.var(&name, default),
            "var.has_var" => Ok(self.var_value(&name).is_some().into()),
            "env_var" => self.env_var(&name, default),
            "doc" => self.doc(arguments),
            "render" => self.nested("the text of `render()`", &name),
            "config.set" => {
                let value = arguments.get(1, "value").cloned().unwrap_or_default();
                self.configure(&Arguments { positional: Vec::new(), named: vec![((*name).into(), value)] })
            }
            "config.persist_relation_docs" | "config.persist_column_docs" => {
                let part = if path.contains("column") { "columns" } else { "relation" };
                Ok(self.config("persist_docs")?.is_some_and(|docs| docs[part] == true).into())
            }
            _ => {
                let meta = self.config("meta")?.and_then(|meta| meta.get(&*name).cloned());
                match if path.contains("meta") { meta } else { self.config(&name)?.or(meta) } {
                    Some(value) => Ok(from_json(&value)),
                    None if path.ends_with("require") && !self.session.is_parsing() => {
                        Err(Error::query(format!("config `{name}` is required")))
                    }
                    None => Ok(default.unwrap_or(().into())),
                }
            }
        }
    }

    fn configure(&self, arguments: &Arguments) -> Result<Value> {
        self.session.node("config")?;
        match &arguments.positional[..] {
            [] => {}
            [settings] if settings.kind() == ValueKind::Map && arguments.named.is_empty() => {}
            _ => return Err(Error::project("`config()` takes keyword arguments, or one dict")),
        }
        for (key, value) in arguments.entries()? {
            if value.is_undefined() && !self.session.is_parsing() {
                return Err(Error::query(format!("config `{key}` is given a value that is not defined"))
                    .with_hint("put quotes around text, and write `none` for no value"));
            }
            let setting = (key.string()?.to_owned(), to_json(&value)?);
            spend(50).map(|()| self.session.observed.borrow_mut().config.push(setting))?;
        }
        Ok("".into())
    }

    fn config(&self, key: &str) -> Result<Option<Json>> {
        let (node, observed) = (self.session.node("config")?, self.session.observed.borrow());
        let inline = observed.config.iter().rfind(|(name, _)| name == key).filter(|_| self.session.is_parsing());
        let stored = || node.config?.get(key).or_else(|| node.config?.get(&key.replace('_', "-")));
        Ok(inline.map(|(_, value)| value).or_else(stored).filter(|value| !value.is_null()).cloned())
    }

    fn var_value(&self, name: &str) -> Option<Value> {
        let (session, globals) = (self.session, self.session.globals());
        let overridden = session.node.as_ref().and_then(|node| node.overrides?.vars.get(name));
        let vars = globals.package_vars.get(session.package()).unwrap_or(&globals.vars);
        overridden.map(from_json).or_else(|| vars.get(name).map(mutable))
    }

    fn var(&mut self, name: &str, default: Option<Value>) -> Result<Value> {
        let session = self.session;
        let mut value = session.memory.borrow().vars.get(name).cloned();
        if value.is_none()
            && let Some(read) = self.var_value(name)
        {
            session.observed.borrow_mut().vars.push((name.to_owned(), to_json(&read)?));
            session.memory.borrow_mut().vars.insert(name.to_owned(), read.clone());
            value = Some(read);
        }
        match (value, default) {
            (Some(value), _) => match value.as_str() {
                Some(text) => self.nested(&format!("var `{name}`"), text),
                None => Ok(value),
            },
            (None, Some(default)) => Ok(default),
            (None, None) => {
                let error = Error::query(format!("var `{name}` has no value"))
                    .with_hint(format!("set it under `vars:` in dbt_project.yml, or pass `--vars '{{{name}: ...}}'`"))
                    .with_suggestion(name, session.globals().vars.keys().map(String::as_str));
                if !session.is_parsing() {
                    return Err(error);
                }
                session.observed.borrow_mut().missing_var.get_or_insert(error);
                spend(500).map(|()| ().into())
            }
        }
    }

    fn env_var(&self, name: &str, default: Option<Value>) -> Result<Value> {
        let session = self.session;
        let value = session.globals().env_var(name)?;
        if name.to_uppercase().starts_with(SECRET_PREFIX) {
            session.memory.borrow_mut().secrets.extend(value.clone().filter(|secret| !secret.is_empty()));
        }
        let overridden = session.node.as_ref().and_then(|node| node.overrides?.env_vars.get(name));
        overridden.map(from_json).or(value.map(Value::from)).or(default).ok_or_else(|| {
            Error::project(format!("environment variable `{name}` is not set"))
                .with_hint(format!("set it, or give a default: `env_var('{name}', '...')`"))
        })
    }

    /// A docs block of the named package, or else of the root project, of this package or of any other.
    fn doc(&mut self, arguments: &Arguments) -> Result<Value> {
        let (globals, given) = (self.session.globals(), arguments.bind(["package", "name"])?);
        let (package, name) = match given[1].given() {
            Some(name) => (Some(given[0].string()?), name.string()?),
            None => (None, given[0].string()?),
        };
        let docs = &globals.docs;
        let within = |package: &str| match package == globals.project_name {
            true => docs.get(name),
            false => docs.get(&format!("{package}.{name}")),
        };
        let anywhere = || docs.iter().filter(|(key, _)| key.split_once('.').is_some_and(|(_, own)| own == name)).min();
        let text = match package {
            Some(package) => within(package),
            None => {
                docs.get(name).or_else(|| within(self.session.package())).or_else(|| anywhere().map(|(_, text)| text))
            }
        };
        let text = text.ok_or_else(|| {
            Error::project(format!("there is no docs block `{name}`"))
                .with_suggestion(name, docs.keys().map(String::as_str))
        })?;
        self.nested(&format!("docs block `{name}`"), text)
    }

    /// Renders the value of a var or a docs block, from within another render.
    fn nested(&mut self, what: &str, text: &str) -> Result<Value> {
        spend(text.len())?;
        if !has_jinja(text) {
            return Ok(text.into());
        }
        let memory = &self.session.memory;
        if memory.borrow().nesting == MAX_NESTING {
            return Err(Error::query(format!("{what} refers to itself")));
        }
        let template = compile(&Excerpt::whole(&SourceFile::new("", text)), "", "");
        let template = template.map_err(|error| Error::query(format!("in {what}: {}", error.message())))?;
        memory.borrow_mut().nesting += 1;
        let rendered = self.render_apart(&template);
        memory.borrow_mut().nesting -= 1;
        rendered
    }
}
