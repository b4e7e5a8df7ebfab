//! Runs a template's statements.

mod call;
mod expression;
mod loops;

use std::sync::Arc;

pub(super) use call::Callee;
use loops::Cursor;
use minijinja::Value;

use super::limits::{check_text, spend, spend_bytes, with_stack};
use super::python::{Dict, items, text, type_name};
use super::source::Origin;
use super::syntax::{Expr, Name, Statement, Term};
use super::{Session, SourceFile};
use crate::{Error, Result};

/// The names that a template, a macro call or one round of a loop has set.
struct Scope {
    /// Tells this scope from later ones at the same depth.
    serial: usize,
    names: Vec<(Name, Value)>,
    /// Where to look next. A macro of the project sees no scope but its own.
    parent: Option<usize>,
}

/// How a block ended.
#[derive(PartialEq, Eq)]
enum Flow {
    Finished,
    Break,
    Continue,
}

/// The state of one render.
pub(super) struct Machine<'a> {
    pub session: &'a Session<'a>,
    /// The package of the running macro.
    pub macro_package: Option<&'a str>,
    /// What `return()` gave, while its error is on the way to the macro's caller.
    pub returned: Option<Value>,
    /// Where the running code is written. Errors in a file with no path are left for the caller to place.
    file: Arc<SourceFile>,
    scopes: Vec<Scope>,
    serials: usize,
    loops: Vec<Cursor>,
    calls: usize,
    out: String,
    /// Where the output came from. It is absent while output is being captured.
    origins: Option<Vec<Origin>>,
}

impl<'a> Machine<'a> {
    pub fn new(session: &'a Session<'a>, file: &Arc<SourceFile>) -> Self {
        Self {
            session,
            macro_package: None,
            returned: None,
            file: file.clone(),
            scopes: vec![Scope { serial: 0, names: Vec::new(), parent: None }],
            serials: 0,
            loops: Vec::new(),
            calls: 0,
            out: String::new(),
            origins: Some(Vec::new()),
        }
    }

    pub fn render(mut self, template: &[Statement]) -> Result<(String, Vec<Origin>)> {
        self.run(template)?;
        Ok((self.out, self.origins.unwrap_or_default()))
    }

    /// Renders a template that is in no file, such as the value of a var, apart from the names that are set.
    pub fn render_apart(&mut self, template: &[Statement]) -> Result<Value> {
        let file = std::mem::replace(&mut self.file, SourceFile::new("", ""));
        let rendered = self.scoped(None, |machine| machine.capture(template));
        self.file = file;
        rendered.map(|(text, _)| text)
    }

    fn run(&mut self, statements: &[Statement]) -> Result<Flow> {
        with_stack(|| {
            for statement in statements {
                match self.execute(statement)? {
                    Flow::Finished => {}
                    leaving => return Ok(leaving),
                }
            }
            Ok(Flow::Finished)
        })
    }

    fn execute(&mut self, statement: &Statement) -> Result<Flow> {
        match statement {
            Statement::Text { at, text } => self.write(text, *at, true)?,
            Statement::Print(expr) => {
                let value = self.evaluate(expr)?;
                self.print(&value, expr.at)?;
            }
            Statement::Do(expr) => drop(self.evaluate(expr)?),
            Statement::If(test, then, otherwise) => {
                return if self.evaluate(test)?.is_true() { self.run(then) } else { self.run(otherwise) };
            }
            Statement::For(body) => {
                let items = self.evaluate(&body.items)?;
                return self.repeat(body, items, self.innermost(), 0);
            }
            Statement::With(assignments, body) => {
                let values = assignments.iter().map(|(_, value)| self.evaluate(value)).collect::<Result<Vec<_>>>()?;
                return self.scoped(Some(self.innermost()), |machine| {
                    for ((target, _), value) in assignments.iter().zip(values) {
                        machine.assign(target, value)?;
                    }
                    machine.run(body)
                });
            }
            Statement::Set(target, expr) => {
                let value = self.evaluate(expr)?;
                self.assign(target, value)?;
            }
            Statement::Capture { target, filter, body } => {
                let (text, flow) = self.scoped(Some(self.innermost()), |machine| machine.capture(body))?;
                if flow != Flow::Finished {
                    return Ok(flow);
                }
                let value = filter.as_ref().map_or(Ok(text.clone()), |filter| self.filter_block(filter, text))?;
                match target {
                    Some(target) => self.assign(target, value)?,
                    None => self.print(&value, filter.as_ref().map_or(0, |filter| filter.at))?,
                }
            }
            Statement::Macro(routine) => self.set(&routine.name, self.closure(routine)),
            Statement::CallBlock(callee, arguments, caller) => {
                let called = self.call_expression(callee, arguments, Some(self.closure(caller)));
                let value = called.map_err(|error| self.place(error, callee.at))?;
                self.print(&value, callee.at)?;
            }
            Statement::Break => return Ok(Flow::Break),
            Statement::Continue => return Ok(Flow::Continue),
        }
        Ok(Flow::Finished)
    }

    fn print(&mut self, value: &Value, at: usize) -> Result<()> {
        let text = text(value).map_err(|error| self.place(error, at))?;
        self.write(&text, at, false)
    }

    fn write(&mut self, text: &str, at: usize, is_verbatim: bool) -> Result<()> {
        let paid =
            check_text(self.out.len() + text.len()).and_then(|()| spend_bytes(text.len() + size_of::<Origin>() * 2));
        paid.map_err(|error| self.place(error, at))?;
        if let Some(origins) = self.origins.as_mut().filter(|_| !text.is_empty()) {
            origins.push(Origin { output: self.out.len(), at, verbatim: if is_verbatim { text.len() } else { 0 } });
        }
        self.out.push_str(text);
        Ok(())
    }

    fn capture(&mut self, body: &[Statement]) -> Result<(Value, Flow)> {
        self.capturing(|machine| machine.run(body))
    }

    fn capturing(&mut self, work: impl FnOnce(&mut Self) -> Result<Flow>) -> Result<(Value, Flow)> {
        let (out, origins) = (std::mem::take(&mut self.out), self.origins.take());
        let flow = work(self);
        self.origins = origins;
        let text = std::mem::replace(&mut self.out, out);
        flow.map(|flow| (text.into(), flow))
    }

    fn innermost(&self) -> usize {
        self.scopes.len() - 1
    }

    fn scoped<T>(&mut self, parent: Option<usize>, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.serials += 1;
        self.scopes.push(Scope { serial: self.serials, names: Vec::new(), parent });
        let result = work(self);
        self.scopes.pop();
        result
    }

    fn local(&self, name: &str) -> Option<&Value> {
        let mut scopes = std::iter::successors(self.scopes.last(), |scope| self.scopes.get(scope.parent?));
        scopes.find_map(|scope| scope.names.iter().find(|(own, _)| **own == *name)).map(|(_, value)| value)
    }

    fn set(&mut self, name: &Name, value: Value) {
        let innermost = self.innermost();
        let names = &mut self.scopes[innermost].names;
        match names.iter_mut().find(|(own, _)| own == name) {
            Some((_, old)) => *old = value,
            None => names.push((name.clone(), value)),
        }
    }

    fn assign(&mut self, target: &Expr, value: Value) -> Result<()> {
        let assigned = match &*target.term {
            Term::Name(name) => spend(1).map(|()| self.set(name, value)),
            Term::Attribute(owner, name) => match self.evaluate(owner)?.downcast_object_ref::<Dict>() {
                Some(namespace) => {
                    namespace.0.lock().insert(name.into(), value);
                    Ok(())
                }
                None => Err(Error::query(format!("cannot set `{name}` on what is not a `namespace()`"))),
            },
            Term::List(targets) => match items(&value) {
                Ok(items) if items.len() == targets.len() => {
                    targets.iter().zip(items).try_for_each(|(target, item)| self.assign(target, item))
                }
                _ => Err(Error::query(format!("cannot unpack {} into {} names", type_name(&value), targets.len()))),
            },
            _ => Err(Error::query("cannot assign to this")),
        };
        assigned.map_err(|error| self.place(error, target.at))
    }

    /// Gives an error the innermost place in the user's files.
    fn place(&self, error: Error, at: usize) -> Error {
        if self.returned.is_some() || error.location().is_some() || self.file.path.as_os_str().is_empty() {
            return error;
        }
        error.at(self.file.at(at).location())
    }
}
