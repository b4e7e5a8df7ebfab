//! DuckDB's clauses that the parser lacks, written as others that it has. What has no other spelling becomes a marker,
//! which the binder reads.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::sample::{self, Sample};
use super::tokens::{Near, Tokens, after_brackets, call, marker, outermost_from, spell};
use crate::Result;
use crate::dialect::refusal::{position, unsupported};

/// Comes before `current`, `group` or `ties` in the name of the window that a window builds on, after any real name.
pub(in crate::dialect) const EXCLUDE: &str = " exclude ";
/// The call that `*columns(...)` stands for.
pub(in crate::dialect) const UNPACK: &str = "unpack";

/// The call that holds the `20` of `limit 20%`.
pub(in crate::dialect) const PERCENT: &str = "percent of rows";

/// Starts the name of a CTE that follows one with `using key`, and selects that clause's items.
pub(in crate::dialect) const USING_KEY: &str = " using key ";

const SET_OPERATORS: &[&str] = &["union", "intersect", "except"];
const JOIN_WORDS: &[&str] =
    &["join", "inner", "left", "right", "full", "cross", "natural", "semi", "anti", "asof", "on", "using"];

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Part {
    /// Where a query can start.
    #[default]
    Start,
    /// After `with`, `insert` and the like, which a query can follow.
    Preamble,
    SelectList,
    From,
    Other,
}

/// A statement, or what one pair of brackets holds.
#[derive(Clone, Copy, Default)]
struct Level {
    start: usize,
    part: Part,
    /// The place of the `from` of the `select` that is being read.
    from: Option<usize>,
}

pub(super) fn rewrite(tokens: &mut Vec<TokenWithSpan>) -> Result<()> {
    let (mut around, mut level, mut at) = (Vec::new(), Level::default(), 0);
    while at < tokens.len() {
        if let Some(next) = rewrite_at(tokens, at, level)? {
            at = next;
            continue;
        }
        let near = Near(tokens, at);
        match near.token(0) {
            Token::LParen | Token::LBracket | Token::LBrace => {
                let part = if near.is(-1, &["trim"]) { Part::Other } else { Part::Start };
                let outer = if level.part == Part::Start { Part::Other } else { level.part };
                around.push(Level { part: outer, ..level });
                level = Level { start: at + 1, part, from: None };
            }
            Token::RParen | Token::RBracket | Token::RBrace => level = around.pop().unwrap_or(level),
            Token::SemiColon => level = Level { start: at + 1, ..Level::default() },
            _ => level.pass(near),
        }
        at += 1;
    }
    Ok(())
}

impl Level {
    fn awaits_query(self) -> bool {
        matches!(self.part, Part::Start | Part::Preamble)
    }

    /// Whether the body of a query can start here.
    fn is_at_body(self, near: Near) -> bool {
        let follows_part =
            *near.token(-1) == Token::RParen || near.is(-1, SET_OPERATORS) || near.is(-1, &["all", "distinct"]);
        self.part == Part::Start || (self.part == Part::Preamble && follows_part)
    }

    fn pass(&mut self, near: Near) {
        self.part = match self.part {
            _ if near.is(0, &["select"]) => Part::SelectList,
            _ if starts_clause(near) && near.is(0, SET_OPERATORS) => {
                self.from = None;
                Part::Preamble
            }
            Part::Start if near.is(0, &["with", "insert", "create", "explain", "describe"]) => Part::Preamble,
            Part::Preamble if near.is(0, &["update", "delete", "merge", "values"]) => Part::Other,
            Part::Preamble => Part::Preamble,
            Part::SelectList if is_from(near) => {
                self.from = Some(near.1);
                Part::From
            }
            Part::SelectList | Part::From if !starts_clause(near) => self.part,
            _ => Part::Other,
        };
    }
}

fn is_name(near: Near) -> bool {
    *near.token(-1) == Token::Period || near.is(-1, &["as"])
}

fn is_from(near: Near) -> bool {
    near.is(0, &["from"]) && !is_name(near) && !(near.is(-1, &["distinct"]) && near.is(-2, &["is", "not"]))
}

/// Whether a clause that comes after `from` starts here, or the statement ends.
fn starts_clause(near: Near) -> bool {
    let is_clause = near.is(0, &["where", "having", "qualify", "window", "limit", "offset", "fetch", "returning"])
        || (near.is(0, &["group", "order"]) && near.is(1, &["by"]))
        || (near.is(0, &["using"]) && near.is(1, &["sample"]))
        || (near.is(0, SET_OPERATORS) && !excludes_columns(near));
    (is_clause && !is_name(near)) || *near.token(0) == Token::SemiColon
}

/// `* except (a)`, as against `* except (select ...)`.
fn excludes_columns(near: Near) -> bool {
    let first = if *near.token(1) == Token::LParen { 2 } else { 1 };
    near.is(0, &["except"])
        && *near.token(-1) == Token::Mul
        && matches!(near.token(first), Token::Word(_))
        && !near.is(first, &["select", "from", "with", "values", "all", "distinct"])
}

/// Rewrites what starts at a place, if the parser lacks it, and gives the place to go on from.
fn rewrite_at(tokens: &mut Vec<TokenWithSpan>, at: usize, level: Level) -> Result<Option<usize>> {
    let (near, span) = (Near(tokens, at), tokens[at].span);
    let starts_item = *near.token(-1) == Token::Comma || near.is(-1, &["select", "distinct", "from", "join"]);
    let is_listed = starts_item && matches!(level.part, Part::SelectList | Part::From);
    let (end, written) = match (near.token(0), near.token(1)) {
        _ if level.awaits_query() && near.is(0, &["from"]) => select_first(tokens, at),
        (_, Token::Word(_)) if near.is(0, &["table"]) && level.is_at_body(near) => {
            (at + 1, spell("select * from", span))
        }
        (_, Token::LParen) if is_listed && level.part == Part::From && near.is(0, &["values"]) => {
            let mut end = after_brackets(tokens, at + 1);
            while [Near(tokens, end).token(0), Near(tokens, end).token(1)] == [&Token::Comma, &Token::LParen] {
                end = after_brackets(tokens, end + 1);
            }
            (end, [&spell("(", span), &tokens[at..end], &spell(")", span)].concat())
        }
        (Token::Word(_) | Token::SingleQuotedString(_), Token::Colon) if is_listed => {
            alias_last(tokens, at, level.part)
        }
        (Token::Mul, Token::Word(_)) if is_listed && name_test(near).is_some() => {
            let end = at + name_test(near).unwrap_or(1);
            (end, call("columns", &[&spell("lambda c : c", span), &tokens[at + 1..end]].concat(), span))
        }
        (Token::Mul, Token::Word(_))
            if near.is(1, &["columns"]) && matches!(near.token(-1), Token::LParen | Token::LBracket | Token::Comma) =>
        {
            let end = after_brackets(tokens, at + 2);
            (end, call(UNPACK, &tokens[at + 1..end], span))
        }
        (Token::Mul, _) if near.is(-1, &["by"]) && near.is(-2, &["group", "order"]) && !near.is(1, &["exclude"]) => {
            (at + 1, spell("all", span))
        }
        _ if near.is(-1, &["limit"]) && percent_sign(tokens, at).is_some() => {
            let sign = percent_sign(tokens, at).unwrap_or(at);
            (sign + 1, call(PERCENT, &tokens[at..sign], span))
        }
        (_, Token::Word(_)) if is_inner_sets(tokens, at, level) => {
            let end = after_brackets(tokens, at + 2);
            (end, tokens.get(at + 3..end - 1).unwrap_or_default().to_vec())
        }
        // The parser would take the first of several subqueries for the whole list.
        (Token::LParen, _) if starts_listed_subqueries(tokens, at) => {
            let end = after_brackets(tokens, at);
            (end, call("coalesce", &tokens[at..end], span))
        }
        _ if excludes_columns(near) => (at + 1, spell("exclude", span)),
        (Token::Sharp, Token::Number(place, _)) => (at + 2, vec![marker(&format!("#{place}"), span)]),
        (Token::Word(word), _) if word.keyword == Keyword::TOP && !near.is(-1, &["select", "distinct"]) => {
            (at + 1, vec![TokenWithSpan::new(Token::make_word(&word.value, Some('"')), span)])
        }
        // The parser would take this word for an alias.
        _ if near.is(0, &["export_state"]) && *near.token(-1) == Token::RParen => {
            return Err(unsupported("`export_state`").at_sql(position(span)));
        }
        _ if near.is(0, &["exclude"]) && near.is(-1, &["preceding", "following", "row"]) => {
            return Ok(exclusion(tokens, at, level.start));
        }
        _ if near.is(0, &["tablesample"]) => {
            let Some((length, sample)) = Sample::read(&tokens[at + 1..])? else { return Ok(None) };
            tokens.splice(at + 1..at + 1 + length, sample.in_brackets());
            return Ok(None);
        }
        _ if near.is(0, &["using"]) && near.is(1, &["key"]) && level.part == Part::Preamble => {
            let Some(rewritten) = key_last(tokens, at) else { return Ok(None) };
            rewritten
        }
        _ if near.is(0, &["using"]) && near.is(1, &["sample"]) => {
            let Some(from) = level.from else { return Ok(None) };
            let Some((length, sample)) = Sample::read(&tokens[at + 2..])? else { return Ok(None) };
            let item = [call(sample::USING_SAMPLE, &sample.as_arguments(), span), spell(",", span)].concat();
            let next = at + item.len();
            tokens.drain(at..at + 2 + length);
            tokens.splice(from + 1..from + 1, item);
            return Ok(Some(next));
        }
        _ => return Ok(None),
    };
    tokens.splice(at..end, written);
    Ok(Some(at))
}

/// `using key (items) as (query)` as `as (query), marker as (select items)`.
fn key_last(tokens: &Tokens, using: usize) -> Option<(usize, Vec<TokenWithSpan>)> {
    let (span, rest) = (tokens[using].span, after_brackets(tokens, using + 2));
    let open = (rest..tokens.len()).take(4).find(|&at| tokens[at].token == Token::LParen)?;
    let (end, name) = (after_brackets(tokens, open), [marker(&format!("{USING_KEY}{using}"), span)]);
    let items = tokens.get(using + 3..rest).filter(|_| Near(tokens, rest).is(0, &["as"]))?;
    Some((end, [&tokens[rest..end], &spell(",", span), &name[..], &spell("as ( select", span), items].concat()))
}

/// The place of the `%` or `percent` that ends a limit's amount.
fn percent_sign(tokens: &Tokens, amount: usize) -> Option<usize> {
    let end = outermost_from(tokens, amount, |near| near.is(0, &["offset"]) || *near.token(0) == Token::SemiColon);
    let last = Near(tokens, end);
    (end > amount + 1 && (*last.token(-1) == Token::Mod || last.is(-1, &["percent"]))).then(|| end - 1)
}

/// Whether `grouping sets` are among others, to which they only add their own.
fn is_inner_sets(tokens: &Tokens, at: usize, level: Level) -> bool {
    let near = Near(tokens, at);
    near.is(0, &["grouping"])
        && near.is(1, &["sets"])
        && *near.token(2) == Token::LParen
        && Near(tokens, level.start).is(-2, &["sets"])
}

fn starts_listed_subqueries(tokens: &Tokens, at: usize) -> bool {
    let near = Near(tokens, at);
    *near.token(-1) == Token::LParen
        && near.is(-2, &["in"])
        && near.is(1, &["select", "with", "from"])
        && *Near(tokens, after_brackets(tokens, at)).token(0) == Token::Comma
}

/// `from t [select a]` as `select a from t`.
fn select_first(tokens: &Tokens, from: usize) -> (usize, Vec<TokenWithSpan>) {
    let select = outermost_from(tokens, from, |near| near.is(0, &["select"]) || starts_clause(near));
    if !Near(tokens, select).is(0, &["select"]) {
        return (from + 1, spell("select * from", tokens[from].span));
    }
    let end = outermost_from(tokens, select, starts_clause);
    (end, [&tokens[select..end], &tokens[from..select]].concat())
}

/// `name: item` as `item as name`.
fn alias_last(tokens: &Tokens, name: usize, part: Part) -> (usize, Vec<TokenWithSpan>) {
    let end = outermost_from(tokens, name + 2, |near| {
        let ends_table = part == Part::From && near.is(0, JOIN_WORDS);
        *near.token(0) == Token::Comma || is_from(near) || starts_clause(near) || ends_table
    });
    (end, [&tokens[name + 2..end], &spell("as", tokens[name].span), &tokens[name..=name]].concat())
}

/// The length of `* [not] like 'pattern'` and its kin, which pick columns by name.
fn name_test(near: Near) -> Option<usize> {
    let operator = if near.is(1, &["not"]) { 2 } else { 1 };
    let pattern = operator + if near.is(operator, &["similar"]) { 2 } else { 1 };
    let is_test = near.is(operator, &["like", "ilike", "glob", "similar"]);
    let length = pattern as usize + if near.is(pattern + 1, &["escape"]) { 3 } else { 1 };
    (is_test && matches!(near.token(pattern), Token::SingleQuotedString(_)) && near.1 + length <= near.0.len())
        .then_some(length)
}

/// Moves a frame's `exclude` into the name with which the window starts, at `start`.
fn exclusion(tokens: &mut Vec<TokenWithSpan>, at: usize, start: usize) -> Option<usize> {
    let near = Near(tokens, at);
    let forms = [("no", 3), ("current", 3), ("group", 2), ("ties", 2)];
    let (kind, length) = forms.into_iter().find(|(kind, _)| near.is(1, &[*kind]))?;
    if *near.token(length as isize) != Token::RParen {
        return None;
    }
    let base = match &tokens[start].token {
        _ if Near(tokens, start).is(0, &["partition", "order", "rows", "range", "groups"]) => None,
        Token::Word(base) => Some(base.value.clone()),
        _ => return None,
    };
    tokens.drain(at..at + length);
    if kind == "no" {
        return Some(at);
    }
    let name = marker(&format!("{}{EXCLUDE}{kind}", base.as_deref().unwrap_or_default()), tokens[start].span);
    tokens.splice(start..start + usize::from(base.is_some()), [name]);
    Some(at + usize::from(base.is_none()))
}
