//! Names each function of a plan so that an executor finds the very same one.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::execution::{FunctionRegistry, SessionState};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::engine::execute::own_functions;
use crate::engine::operators::portable::{Filtered, Forward};
use crate::engine::{Binding, Function};
use crate::wire::Blob;
use crate::{Error, Result, Scope, TimeZone};
use incx_storage::format::Dialect;

#[derive(Serialize, Deserialize)]
pub enum Origin {
    /// A function that every engine has under its name.
    Common,
    /// The `nth` function of one of the queries that come with the fragment.
    Bound {
        query: usize,
        nth: usize,
    },
    Forward {
        function: Box<Origin>,
        ignores_nulls: bool,
    },
    Filtered(Box<Origin>),
}

#[derive(Serialize, Deserialize)]
pub struct PackedBinding {
    sql: String,
    dialect: Dialect,
    namespace: Option<(String, String)>,
    time_zone: TimeZone,
    clock: Option<DateTime<Utc>>,
    tables: Vec<Blob>,
    pivots: Vec<Vec<Blob>>,
}

pub struct Functions {
    state: Arc<SessionState>,
    /// The caller's queries, oldest first.
    bound: Vec<Arc<Binding>>,
    /// The queries that a function has been found in.
    used: Mutex<Vec<Arc<Binding>>>,
}

impl Functions {
    pub fn of_caller(state: Arc<SessionState>, bound: Vec<Arc<Binding>>) -> Self {
        Self { state, bound, used: Mutex::default() }
    }

    pub fn of_task(state: Arc<SessionState>, bindings: Vec<PackedBinding>) -> Result<Self> {
        let unpack = |PackedBinding { sql, dialect, namespace, time_zone, clock, tables, pivots }| {
            let scope = Scope { dialect, namespace, time_zone, ..Scope::default() };
            let tables = tables.iter().map(Blob::schema).collect::<Result<_>>()?;
            let pivots = pivots.iter().map(|values| Blob::values(values)).collect::<Result<_>>()?;
            Ok(Arc::new(Binding { sql, scope, clock, tables, pivots, functions: Default::default() }))
        };
        let used = Mutex::new(bindings.into_iter().map(unpack).collect::<Result<_>>()?);
        Ok(Self { state, bound: Vec::new(), used })
    }

    /// What an executor needs to find the functions that have been named.
    pub fn bindings(&self) -> Result<Vec<PackedBinding>> {
        let pack = |binding: &Arc<Binding>| {
            Ok(PackedBinding {
                sql: binding.sql.clone(),
                dialect: binding.scope.dialect,
                namespace: binding.scope.namespace.clone(),
                time_zone: binding.scope.time_zone,
                clock: binding.clock,
                tables: binding.tables.iter().map(|columns| Blob::of_schema(columns)).collect::<Result<_>>()?,
                pivots: binding.pivots.iter().map(|values| Blob::of_values(values)).collect::<Result<_>>()?,
            })
        };
        self.used.lock().iter().map(pack).collect()
    }

    pub fn origin(&self, function: &Function) -> Result<Origin> {
        if let Function::Window(window) = function
            && let Some(Forward { function, ignores_nulls }) = window.inner().downcast_ref()
        {
            let function = Box::new(self.origin(&Function::Window(function.clone()))?);
            return Ok(Origin::Forward { function, ignores_nulls: *ignores_nulls });
        }
        if let Function::Aggregate(aggregate) = function
            && let Some(Filtered(function)) = aggregate.inner().downcast_ref()
        {
            return Ok(Origin::Filtered(Box::new(self.origin(&Function::Aggregate(function.clone()))?)));
        }
        if self.common(function.name()).any(|common| common == *function) {
            return Ok(Origin::Common);
        }
        let place = |binding: &Arc<Binding>| binding.functions(&self.state).ok()?.get_index_of(function);
        let mut used = self.used.lock();
        if !used.iter().any(|binding| place(binding).is_some()) {
            used.extend(self.bound.iter().rev().find(|binding| place(binding).is_some()).cloned());
        }
        let found =
            used.iter().enumerate().find_map(|(query, binding)| Some(Origin::Bound { query, nth: place(binding)? }));
        found.ok_or_else(|| missing(function.name()))
    }

    /// The function of that name and origin which `pick` takes.
    pub fn find<F>(&self, name: &str, origin: &Origin, pick: fn(Function) -> Option<F>) -> Result<F> {
        let found = match origin {
            Origin::Common => self.common(name).find_map(pick),
            Origin::Bound { query, nth } => {
                let binding = self.used.lock().get(*query).cloned().ok_or_else(|| missing(name))?;
                let function = binding.functions(&self.state)?.get_index(*nth);
                function.filter(|function| function.name() == name).cloned().and_then(pick)
            }
            Origin::Filtered(function) => {
                let function = self.find(name, function, Function::into_aggregate)?;
                pick(Function::Aggregate(Arc::new(Filtered(function).into())))
            }
            Origin::Forward { function, ignores_nulls } => {
                let function = self.find(name, function, Function::into_window)?;
                pick(Function::Window(Arc::new(Forward { function, ignores_nulls: *ignores_nulls }.into())))
            }
        };
        found.ok_or_else(|| missing(name))
    }

    /// The functions of this name that every engine has: at most a scalar, an aggregate and a window function.
    fn common(&self, name: &str) -> impl Iterator<Item = Function> {
        let own = own_functions().into_iter().find(|own| own.name() == name);
        let scalar = own.or_else(|| self.state.scalar_functions().get(name).cloned().map(Function::Scalar));
        let (aggregate, window) = (self.state.udaf(name).ok(), self.state.udwf(name).ok());
        itertools::chain!(scalar, aggregate.map(Function::Aggregate), window.map(Function::Window))
    }
}

fn missing(name: &str) -> Error {
    Error::internal(format!("executors cannot get the function `{name}`"))
}
