//! Calls macros, functions and methods.

use std::fmt;
use std::sync::Arc;

use minijinja::value::{Object, ObjectRepr, Value};
use serde_json::Value as Json;

use super::Machine;
use crate::template::dbt::Cycler;
use crate::template::from_json;
use crate::template::limits::{MAX_CALLS, spend, spend_on};
use crate::template::macros::Resolved;
use crate::template::python::{self, Arguments, Dict, Given, Shape, type_name};
use crate::template::syntax::{Argument, Expr, Name, Routine, Term};
use crate::{Error, Result};

/// A value that means something only to the machine.
#[derive(Debug)]
pub(in crate::template) enum Callee {
    /// One of dbt's functions or modules, by its dotted name.
    Function(&'static str),
    Macro(Resolved),
    /// The macros of a package.
    Package(String),
    /// A macro that a unit test has replaced by its result.
    Constant(Json),
    /// A macro that a template declares or the body of a `call` block, with the depth and the serial of its scope.
    Closure(Arc<Routine>, usize, usize),
    /// A value's method.
    Method(Value, Name),
    Loop(usize),
}

impl From<Callee> for Value {
    fn from(callee: Callee) -> Self {
        Self::from_object(callee)
    }
}

impl Object for Callee {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        (key.as_str()? == "__call__").then(|| (!matches!(**self, Self::Package(_))).into())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &**self {
            Self::Function(name) => write!(f, "<{name}>"),
            Self::Package(name) => write!(f, "<package {name}>"),
            Self::Macro(found) => write!(f, "<macro {}>", found.index),
            Self::Closure(routine, ..) => write!(f, "<macro {}>", routine.name),
            Self::Method(_, name) => write!(f, "<method {name}>"),
            Self::Constant(_) => f.write_str("<macro>"),
            Self::Loop(_) => f.write_str("<loop>"),
        }
    }
}

impl Machine<'_> {
    pub(super) fn closure(&self, routine: &Arc<Routine>) -> Value {
        Callee::Closure(routine.clone(), self.innermost(), self.scopes[self.innermost()].serial).into()
    }

    pub(super) fn call_expression(
        &mut self,
        callee: &Expr,
        written: &[Argument],
        caller: Option<Value>,
    ) -> Result<Value> {
        let (owner, method) = match &*callee.term {
            Term::Attribute(owner, name) => (self.owner(owner)?, Some(name)),
            _ => (self.owner(callee)?, None),
        };
        let mut arguments = self.arguments(written)?;
        arguments.named.extend(caller.map(|caller| ("caller".into(), caller)));
        let function = match method {
            Some(name) => match self.call_method(&owner, name, &arguments)? {
                Some(result) if result.as_str().is_some() => return spend_on(&result).map(|()| result),
                Some(result) => return Ok(result),
                None => self.member(&owner, &name.into())?,
            },
            None => owner.clone(),
        };
        match method {
            _ if !function.is_undefined() => self.call(&function, arguments),
            _ if self.session.is_parsing() => Ok(function),
            Some(name) if owner.downcast_object_ref::<Callee>().is_none() => {
                Err(Error::query(format!("{} has no method `{name}`", type_name(&owner))))
            }
            _ => Err(self.undefined(callee)),
        }
    }

    fn call_method(&mut self, owner: &Value, name: &str, arguments: &Arguments) -> Result<Option<Value>> {
        spend(4)?;
        match (owner.downcast_object_ref::<Callee>(), name) {
            (Some(Callee::Loop(id)), _) => self.loop_method(*id, name, arguments),
            (Some(Callee::Package(_) | Callee::Function("context" | "builtins")), "get") => {
                let [key, default] = arguments.bind(["key", "default"])?;
                Ok(Some(self.member(owner, &key)?.given().cloned().unwrap_or(default.or_none())))
            }
            (Some(_), _) => Ok(None),
            _ => match self.dbt_method(owner, name, arguments)? {
                Some(result) => Ok(Some(result)),
                None => python::method(owner, name, arguments),
            },
        }
    }

    pub fn call(&mut self, function: &Value, arguments: Arguments) -> Result<Value> {
        if self.calls == MAX_CALLS {
            let error = Error::query(format!("this recursion is more than {MAX_CALLS} calls deep"));
            return Err(error.with_hint("look for a macro that calls itself without end"));
        }
        spend(10)?;
        self.calls += 1;
        let result = match function.downcast_object_ref::<Callee>() {
            Some(Callee::Function(name)) => self.call_function(name, &arguments),
            Some(Callee::Macro(found)) => self.call_macro(*found, arguments),
            Some(Callee::Constant(result)) => Ok(from_json(result)),
            Some(Callee::Method(owner, name)) => self.call_method(owner, name, &arguments).and_then(|result| {
                result.ok_or_else(|| Error::query(format!("{} has no method `{name}`", type_name(owner))))
            }),
            Some(Callee::Loop(id)) => self.recurse(*id, &arguments),
            Some(Callee::Closure(routine, scope, serial)) => match self.scopes.get(*scope) {
                Some(own) if own.serial == *serial => self.enter(routine, Some(*scope), arguments),
                _ => Err(Error::query(format!("macro `{}` is called after the block that declares it", routine.name))),
            },
            _ => {
                let next = function.downcast_object_ref::<Cycler>().map(Cycler::advance);
                next.ok_or_else(|| Error::query(format!("{} cannot be called", type_name(function))))
            }
        };
        self.calls -= 1;
        result
    }

    fn call_macro(&mut self, found: Resolved, mut arguments: Arguments) -> Result<Value> {
        let session = self.session;
        let macros = &session.globals().macros;
        if let Some(default) = found.replaces {
            arguments = self.spell_out(macros.routine(default)?, arguments)?;
        }
        let routine = macros.routine(found.index)?;
        if !macros.is_built_in(found.index) {
            let called = &mut session.observed.borrow_mut().macros;
            if !called.contains(&found.index) {
                called.push(found.index);
            }
        }
        let outer = self.macro_package.replace(macros.get(found.index).package);
        let result = self.enter(routine, None, arguments);
        self.macro_package = outer;
        self.returned.take().map_or(result, Ok)
    }

    /// Every argument by position, as dbt passes them to a macro that replaces one of its own.
    fn spell_out(&mut self, default: &Routine, arguments: Arguments) -> Result<Arguments> {
        self.scoped(None, |machine| {
            machine.bind(default, arguments)?;
            let values = default.parameters.iter().map(|(name, _)| machine.local(name).cloned().unwrap_or_default());
            Ok(Arguments::of(values.collect::<Vec<_>>()))
        })
    }

    fn enter(&mut self, routine: &Routine, parent: Option<usize>, arguments: Arguments) -> Result<Value> {
        self.scoped(parent, |machine| {
            let outer = std::mem::replace(&mut machine.file, routine.file.clone());
            let text = machine.bind(routine, arguments).and_then(|()| machine.capture(&routine.body));
            machine.file = outer;
            Ok(text?.0)
        })
    }

    fn bind(&mut self, routine: &Routine, arguments: Arguments) -> Result<()> {
        let Arguments { positional, mut named } = arguments;
        let (given, mut positional, mut unset) = (positional.len(), positional.into_iter(), Vec::new());
        let mut take = |name: &str| named.iter().position(|(own, _)| **own == *name).map(|at| named.remove(at));
        for (name, default) in &routine.parameters {
            let value = positional.next().or_else(|| take(name).map(|(_, value)| value));
            unset.extend(default.as_ref().filter(|_| value.is_none()).map(|default| (name, default)));
            self.set(name, value.unwrap_or_default());
        }
        if let Some((name, caller)) = take("caller") {
            self.set(&name, caller);
        }
        let is_declared = |name: &str| routine.parameters.iter().any(|(own, _)| **own == *name);
        if routine.takes_varargs && !is_declared("varargs") {
            self.set(&"varargs".into(), Shape::Tuple.of(positional));
        } else if positional.len() > 0 {
            let most = routine.parameters.len();
            return Err(Error::query(format!("macro `{}` takes at most {most} arguments, not {given}", routine.name)));
        }
        if routine.takes_kwargs && !is_declared("kwargs") {
            self.set(&"kwargs".into(), Dict::of(named));
        } else if let Some((name, _)) = named.first() {
            let fault = if is_declared(name) { "is twice given the" } else { "takes no" };
            let others = routine.parameters.iter().map(|(own, _)| &**own).filter(|own| **own != **name);
            let error = Error::query(format!("macro `{}` {fault} argument `{name}`", routine.name));
            return Err(error.with_suggestion(name, others));
        }
        for (name, default) in unset {
            let value = self.evaluate(default)?;
            self.set(name, value);
        }
        Ok(())
    }
}
