//! From a template's text to the tokens and trees of `syntax`, by way of minijinja's lexer and parser.
//!
//! Those are an unstable API, so minijinja is pinned exactly and no other file names them: an upgrade changes only this.

use std::ops::Range;
use std::sync::Arc;

use minijinja::Value;
use minijinja::machinery::ast::{self, BinOpKind, CompareOpKind, UnaryOpKind};
use minijinja::machinery::{self, Token as Lexed, parse, parse_expr};

use super::Excerpt;
use super::python::operators::negate;
use super::python::{Dict, Shape};
use super::syntax::{Argument, Expr, Loop, Operator, Routine, Spanned, Statement, Term, Token};
use super::tokens::{check_chains, respell, respell_escapes};
use crate::{Error, Result};

/// Stack for each byte of a template, which bounds how deep its parser can recurse, and the most that is ever needed.
const STACK_PER_BYTE: usize = 1 << 10;
const MAX_STACK: usize = 64 << 20;

/// A template's tokens, up to its first lexical error.
pub(super) fn tokenize(source: &str) -> impl Iterator<Item = Spanned<'_>> {
    machinery::tokenize(source, false, Default::default()).map_while(|token| token.ok()).map(|(token, span)| {
        let range = span.start_offset as usize..span.end_offset as usize;
        let token = match token {
            Lexed::TemplateData(_) => Token::Text,
            Lexed::VariableStart => Token::PrintStart,
            Lexed::VariableEnd => Token::PrintEnd,
            Lexed::BlockStart => Token::BlockStart,
            Lexed::BlockEnd => Token::BlockEnd,
            Lexed::Ident(word) => Token::Word(word),
            Lexed::Str(text) => Token::Str(text),
            _ => Token::Symbol(source.get(range.clone()).unwrap_or_default()),
        };
        (token, range)
    })
}

/// The value of a text that spells a constant, or a list, a tuple or a dict of constants.
pub(super) fn parse_literal(text: &str) -> Option<Value> {
    stacker::maybe_grow(32 << 20, 32 << 20, || literal(&parse_expr(text).ok()?))
}

fn literal(expr: &ast::Expr) -> Option<Value> {
    let all = |items: &[ast::Expr]| items.iter().map(literal).collect::<Option<Vec<_>>>();
    match expr {
        ast::Expr::Const(constant) => Some(constant.value.clone()),
        ast::Expr::UnaryOp(unary) if matches!(unary.op, UnaryOpKind::Neg) => negate(&literal(&unary.expr)?).ok(),
        ast::Expr::List(list) => Some(Shape::List.of(all(&list.items)?)),
        ast::Expr::Tuple(tuple) => Some(Shape::Tuple.of(all(&tuple.items)?)),
        ast::Expr::Map(map) => Dict::checked(all(&map.keys)?.into_iter().zip(all(&map.values)?).collect()).ok(),
        _ => None,
    }
}

/// Parses an excerpt, between a `prefix` and a `suffix` that are in no file.
pub(super) fn compile(excerpt: &Excerpt, prefix: &str, suffix: &str) -> Result<Vec<Statement>> {
    let source = [prefix, excerpt.text(), suffix].concat();
    let stack = ((source.len() + 256) * STACK_PER_BYTE).min(MAX_STACK);
    stacker::maybe_grow(stack, stack, || {
        check_chains(&source, tokenize(&source))
            .map_err(|error| error.at(excerpt.file.at(excerpt.range.start).location()))?;
        let lower = |source: &str, discarded| {
            let mut lowering = Lowering { excerpt, prefix: prefix.len(), source, discarded, mentions: [0; 2] };
            match parse(source, "", Default::default()) {
                Ok(ast::Stmt::Template(template)) => Ok(lowering.block(&template.children)),
                Ok(other) => Ok(lowering.block(&[other])),
                Err(error) => Err(lowering.syntax_error(&error)),
            }
        };
        lower(&source, Vec::new()).or_else(|_| {
            let (respelt, discarded) = respell(&source, &tokenize(&source).collect::<Vec<_>>());
            lower(&respelt, discarded)
        })?
    })
}

/// Turns minijinja's tree, which borrows the text, into ours.
struct Lowering<'a> {
    excerpt: &'a Excerpt,
    prefix: usize,
    source: &'a str,
    /// The `{{ x }}` tags that were written as `{% do x %}`.
    discarded: Vec<Range<usize>>,
    /// How often `varargs` and `kwargs` have been read.
    mentions: [usize; 2],
}

impl Lowering<'_> {
    fn offset(&self, in_source: usize) -> usize {
        (self.excerpt.range.start + in_source.saturating_sub(self.prefix)).min(self.excerpt.range.end)
    }

    fn syntax_error(&self, error: &minijinja::Error) -> Error {
        let place = self.excerpt.file.at(self.offset(error.range().map_or(0, |range| range.start)));
        let detail = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
        Error::project(format!("Jinja syntax error: {detail}")).at(place.location())
    }

    fn block(&mut self, statements: &[ast::Stmt]) -> Result<Vec<Statement>> {
        statements.iter().map(|statement| self.statement(statement)).collect()
    }

    fn statement(&mut self, statement: &ast::Stmt) -> Result<Statement> {
        Ok(match statement {
            ast::Stmt::EmitRaw(raw) => {
                let at = raw.raw.as_ptr().addr().saturating_sub(self.source.as_ptr().addr());
                Statement::Text { at: self.offset(at), text: raw.raw.into() }
            }
            ast::Stmt::EmitExpr(emit)
                if self.discarded.iter().any(|tag| tag.contains(&(emit.span().start_offset as usize))) =>
            {
                Statement::Do(self.expr(&emit.expr))
            }
            ast::Stmt::EmitExpr(emit) => Statement::Print(self.expr(&emit.expr)),
            ast::Stmt::Do(action) => Statement::Do(self.call(&action.call)),
            ast::Stmt::IfCond(it) => {
                Statement::If(self.expr(&it.expr), self.block(&it.true_body)?, self.block(&it.false_body)?)
            }
            ast::Stmt::ForLoop(it) => Statement::For(Arc::new(Loop {
                target: self.expr(&it.target),
                items: self.expr(&it.iter),
                filter: self.optional(&it.filter_expr),
                body: self.block(&it.body)?,
                otherwise: self.block(&it.else_body)?,
            })),
            ast::Stmt::WithBlock(it) => Statement::With(
                it.assignments.iter().map(|(target, value)| (self.expr(target), self.expr(value))).collect(),
                self.block(&it.body)?,
            ),
            ast::Stmt::Set(it) => Statement::Set(self.expr(&it.target), self.expr(&it.expr)),
            ast::Stmt::SetBlock(it) => Statement::Capture {
                target: Some(self.expr(&it.target)),
                filter: self.optional(&it.filter),
                body: self.block(&it.body)?,
            },
            ast::Stmt::FilterBlock(it) => {
                Statement::Capture { target: None, filter: Some(self.expr(&it.filter)), body: self.block(&it.body)? }
            }
            ast::Stmt::Block(it) => Statement::With(Vec::new(), self.block(&it.body)?),
            ast::Stmt::Macro(it) => Statement::Macro(self.routine(it)?),
            ast::Stmt::CallBlock(it) => Statement::CallBlock(
                self.expr(&it.call.expr),
                self.arguments(&it.call.args),
                self.routine(&it.macro_decl)?,
            ),
            ast::Stmt::Break(_) => Statement::Break,
            ast::Stmt::Continue(_) => Statement::Continue,
            _ => {
                let message = "Jinja's `include`, `import`, `extends` and `autoescape` tags have no meaning in dbt";
                let place = self.excerpt.file.at(self.excerpt.range.start);
                return Err(Error::query(message).with_hint("share SQL through a macro").at(place.location()));
            }
        })
    }

    fn routine(&mut self, routine: &ast::Macro) -> Result<Arc<Routine>> {
        let before = self.mentions;
        let required = routine.args.len() - routine.defaults.len();
        let parameters = routine.args.iter().enumerate().filter_map(|(index, parameter)| {
            let ast::Expr::Var(name) = parameter else { return None };
            Some((name.id.into(), index.checked_sub(required).map(|index| self.expr(&routine.defaults[index]))))
        });
        Ok(Arc::new(Routine {
            parameters: parameters.collect(),
            name: routine.name.into(),
            file: self.excerpt.file.clone(),
            body: self.block(&routine.body)?,
            takes_varargs: self.mentions[0] > before[0],
            takes_kwargs: self.mentions[1] > before[1],
        }))
    }

    fn optional(&mut self, expr: &Option<ast::Expr>) -> Option<Expr> {
        expr.as_ref().map(|expr| self.expr(expr))
    }

    fn exprs(&mut self, exprs: &[ast::Expr]) -> Vec<Expr> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    fn arguments(&mut self, arguments: &[ast::CallArg]) -> Vec<Argument> {
        let lowered = arguments.iter().map(|argument| match argument {
            ast::CallArg::Pos(value) => Argument::Positional(self.expr(value)),
            ast::CallArg::Kwarg(name, value) => Argument::Named((*name).into(), self.expr(value)),
            ast::CallArg::PosSplat(value) => Argument::Spread(self.expr(value)),
            ast::CallArg::KwargSplat(value) => Argument::SpreadNamed(self.expr(value)),
        });
        lowered.collect()
    }

    fn call(&mut self, call: &ast::Call) -> Expr {
        let callee = self.expr(&call.expr);
        Expr { at: callee.at, term: Box::new(Term::Call(callee, self.arguments(&call.args))) }
    }

    fn expr(&mut self, expr: &ast::Expr) -> Expr {
        let term = match expr {
            ast::Expr::Call(call) => return self.call(call),
            ast::Expr::Const(constant) => {
                let written = self.source.get(expr.span().start_offset as usize..expr.span().end_offset as usize);
                let reread =
                    written.and_then(respell_escapes).and_then(|respelt| parse_expr(&respelt).ok()?.as_const());
                Term::Constant(reread.unwrap_or_else(|| constant.value.clone()))
            }
            ast::Expr::Var(name) => {
                self.mentions[0] += usize::from(name.id == "varargs");
                self.mentions[1] += usize::from(name.id == "kwargs");
                Term::Name(name.id.into())
            }
            ast::Expr::GetAttr(it) => Term::Attribute(self.expr(&it.expr), it.name.into()),
            ast::Expr::GetItem(it) => Term::Item(self.expr(&it.expr), self.expr(&it.subscript_expr)),
            ast::Expr::Slice(it) => {
                Term::Slice(self.expr(&it.expr), [&it.start, &it.stop, &it.step].map(|bound| self.optional(bound)))
            }
            ast::Expr::UnaryOp(it) => match it.op {
                UnaryOpKind::Not => Term::Not(self.expr(&it.expr)),
                UnaryOpKind::Neg => Term::Negate(self.expr(&it.expr)),
            },
            ast::Expr::BinOp(it) => Term::Binary(operator(it.op), self.expr(&it.left), self.expr(&it.right)),
            ast::Expr::Compare(it) => Term::Chain(self.expr(&it.expr), it.ops.iter().map(|op| self.link(op)).collect()),
            ast::Expr::IfExpr(it) => {
                Term::Conditional(self.expr(&it.test_expr), self.expr(&it.true_expr), self.optional(&it.false_expr))
            }
            ast::Expr::Filter(it) => Term::Filter(it.name.into(), self.optional(&it.expr), self.arguments(&it.args)),
            ast::Expr::Test(it) => Term::Test(it.name.into(), self.expr(&it.expr), self.arguments(&it.args)),
            ast::Expr::List(it) => Term::List(self.exprs(&it.items)),
            ast::Expr::Tuple(it) => Term::Tuple(self.exprs(&it.items)),
            ast::Expr::Map(it) => Term::Dict(self.exprs(&it.keys).into_iter().zip(self.exprs(&it.values)).collect()),
        };
        let at = match &term {
            Term::Attribute(first, _) | Term::Item(first, _) | Term::Slice(first, _) | Term::Chain(first, _) => {
                first.at
            }
            Term::Binary(_, first, _) | Term::Conditional(_, first, _) => first.at,
            _ => self.offset(expr.span().start_offset as usize),
        };
        Expr { at, term: Box::new(term) }
    }

    fn link(&mut self, link: &ast::CompareOp) -> (Operator, bool, Expr) {
        let operator = match link.op {
            CompareOpKind::Eq => Operator::Eq,
            CompareOpKind::Ne => Operator::Ne,
            CompareOpKind::Lt => Operator::Lt,
            CompareOpKind::Lte => Operator::Lte,
            CompareOpKind::Gt => Operator::Gt,
            CompareOpKind::Gte => Operator::Gte,
            CompareOpKind::In | CompareOpKind::NotIn => Operator::In,
        };
        (operator, matches!(link.op, CompareOpKind::NotIn), self.expr(&link.expr))
    }
}

fn operator(kind: BinOpKind) -> Operator {
    match kind {
        BinOpKind::Eq => Operator::Eq,
        BinOpKind::Ne => Operator::Ne,
        BinOpKind::Lt => Operator::Lt,
        BinOpKind::Lte => Operator::Lte,
        BinOpKind::Gt => Operator::Gt,
        BinOpKind::Gte => Operator::Gte,
        BinOpKind::ScAnd => Operator::And,
        BinOpKind::ScOr => Operator::Or,
        BinOpKind::Add => Operator::Add,
        BinOpKind::Sub => Operator::Sub,
        BinOpKind::Mul => Operator::Mul,
        BinOpKind::Div => Operator::Div,
        BinOpKind::FloorDiv => Operator::FloorDiv,
        BinOpKind::Rem => Operator::Rem,
        BinOpKind::Pow => Operator::Pow,
        BinOpKind::Concat => Operator::Concat,
        BinOpKind::In => Operator::In,
    }
}

#[test]
fn no_other_file_names_the_unstable_api() {
    let files = walkdir::WalkDir::new(".").into_iter().map(|entry| entry.unwrap().into_path());
    let sources = files.filter(|path| path.extension().is_some_and(|extension| extension == "rs"));
    let users: Vec<_> = sources.filter(|path| std::fs::read_to_string(path).unwrap().contains("machinery")).collect();
    assert_eq!(users, [std::path::Path::new("./template/parser.rs")]);
}
