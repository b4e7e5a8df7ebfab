//! Jinja's tokens, and templates as trees that own their text, so that a macro is parsed once for all threads.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use minijinja::Value;

use super::SourceFile;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// Text between tags.
    Text,
    /// `{{` and `}}`.
    PrintStart,
    PrintEnd,
    /// `{%` and `%}`.
    BlockStart,
    BlockEnd,
    /// A name or a keyword.
    Word(&'a str),
    /// The content of a string literal that has no escapes.
    Str(&'a str),
    /// An operator, a bracket or any other literal, as it is written.
    Symbol(&'a str),
}

/// A token, and its bytes in the template.
pub(super) type Spanned<'a> = (Token<'a>, Range<usize>);

#[derive(Clone, Copy)]
pub(super) enum Operator {
    Eq,
    Ne,
    Lt,
    Lte,
    Gt,
    Gte,
    And,
    Or,
    Add,
    Sub,
    Mul,
    Div,
    FloorDiv,
    Rem,
    Pow,
    Concat,
    In,
}

pub(super) type Name = Arc<str>;

pub(super) struct Expr {
    /// Where the expression starts in its file.
    pub at: usize,
    pub term: Box<Term>,
}

pub(super) enum Term {
    Constant(Value),
    Name(Name),
    Attribute(Expr, Name),
    Item(Expr, Expr),
    Slice(Expr, [Option<Expr>; 3]),
    Not(Expr),
    Negate(Expr),
    Binary(Operator, Expr, Expr),
    /// `a < b < c`. Each link has its operator, whether that is negated, and its right side.
    Chain(Expr, Vec<(Operator, bool, Expr)>),
    /// The test, and the values for when it holds and when it does not.
    Conditional(Expr, Expr, Option<Expr>),
    /// A filter. With no input, it filters the text of a block.
    Filter(Name, Option<Expr>, Vec<Argument>),
    Test(Name, Expr, Vec<Argument>),
    Call(Expr, Vec<Argument>),
    List(Vec<Expr>),
    Tuple(Vec<Expr>),
    Dict(Vec<(Expr, Expr)>),
}

pub(super) enum Argument {
    Positional(Expr),
    Named(Name, Expr),
    Spread(Expr),
    SpreadNamed(Expr),
}

pub(super) enum Statement {
    Text {
        at: usize,
        text: Box<str>,
    },
    Print(Expr),
    Do(Expr),
    If(Expr, Vec<Statement>, Vec<Statement>),
    For(Arc<Loop>),
    With(Vec<(Expr, Expr)>, Vec<Statement>),
    Set(Expr, Expr),
    /// A block whose text is filtered, and then assigned or printed.
    Capture {
        target: Option<Expr>,
        filter: Option<Expr>,
        body: Vec<Statement>,
    },
    Macro(Arc<Routine>),
    /// A call, and the body that it gets as `caller`.
    CallBlock(Expr, Vec<Argument>, Arc<Routine>),
    Break,
    Continue,
}

pub(super) struct Loop {
    pub target: Expr,
    pub items: Expr,
    pub filter: Option<Expr>,
    pub body: Vec<Statement>,
    pub otherwise: Vec<Statement>,
}

/// A macro, or the body of a `call` block.
pub(super) struct Routine {
    pub name: Name,
    pub file: Arc<SourceFile>,
    pub parameters: Vec<(Name, Option<Expr>)>,
    /// As in Jinja, a macro takes further arguments only if it mentions `varargs` or `kwargs`.
    pub takes_varargs: bool,
    pub takes_kwargs: bool,
    pub body: Vec<Statement>,
}

impl fmt::Debug for Routine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Expr {
    /// The expression as `a.b`, for messages.
    pub fn spelling(&self) -> Option<String> {
        match &*self.term {
            Term::Name(name) => Some(name.to_string()),
            Term::Attribute(owner, name) => Some(format!("{}.{name}", owner.spelling().unwrap_or_default())),
            Term::Item(owner, key) => match &*key.term {
                Term::Constant(key) => Some(format!("{}[{key:?}]", owner.spelling()?)),
                _ => Some(format!("{}[{}]", owner.spelling()?, key.spelling()?)),
            },
            _ => None,
        }
    }
}
