//! Regular expressions. A pattern that is known when the query is planned is compiled once, and others once a batch.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::datatypes::DataType;
use itertools::Either;
use regex::Regex;
use regex_automata::util::captures::Captures;
use regex_automata::util::iter::Searcher;
use regex_automata::util::prefilter::Prefilter;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind, meta};

use super::per_row::{Output, Row, map_rows};
use super::{Kernel, Named};
use crate::dialect::refusal::unsupported;
use crate::{Error, Result};
use incx_storage::format::Dialect;

/// The most compiled patterns that one batch keeps.
const MAX_CACHED: usize = 256;

/// A pattern that nothing matches.
const NOTHING: &str = r"\b\B";

/// Where each group of one match lies. The group 0 is the whole match.
type Groups = Vec<Option<Range<usize>>>;

/// A compiled pattern.
pub(in crate::dialect) struct Pattern {
    /// Finds the leftmost match, and there the first alternative that fits.
    first: Regex,
    /// Finds the longest match at a given start, if that is wanted and could be another.
    longest: Option<meta::Regex>,
    /// The pattern again, and a search for the literals that its matches start with.
    leading: OnceLock<Option<(meta::Regex, Option<Prefilter>)>>,
}

/// Finds the first match in each of many texts.
struct Finder<'a> {
    regex: &'a meta::Regex,
    starts: Option<&'a Prefilter>,
    cache: meta::Cache,
    groups: Captures,
}

impl Finder<'_> {
    /// Trying the first place where a match could start spares the search backwards from its end.
    fn find(&mut self, text: &str, group: usize) -> Option<Range<usize>> {
        let input = Input::new(text);
        let Some(starts) = self.starts else { return self.search(&input, group)? };
        let input = input.clone().range(starts.find(text.as_bytes(), input.get_span())?.start..);
        self.search(&input.clone().anchored(Anchored::Yes), group).or_else(|| self.search(&input, group))?
    }

    fn search(&mut self, input: &Input, group: usize) -> Option<Option<Range<usize>>> {
        if group == 0 {
            return self.regex.search_with(&mut self.cache, input).map(|found| Some(found.range()));
        }
        self.regex.search_captures_with(&mut self.cache, input, &mut self.groups);
        self.groups.is_match().then(|| self.groups.get_group(group).map(|span| span.range()))
    }
}

impl Pattern {
    fn new(written: &str, is_posix: bool) -> Result<Self> {
        let (pattern, bare) = translate(written);
        let has = |pairs: &[&str]| is_posix && pairs.iter().any(|pair| bare.contains(pair));
        if has(&["*?", "+?", "??", "}?"]) {
            return Err(unsupported("a non-greedy quantifier, which Snowflake does not have")
                .with_hint("match up to a character with a class, such as `[^>]*`"));
        }
        let first = Regex::new(&pattern).map_err(unreadable)?;
        let all = || {
            meta::Builder::new()
                .configure(meta::Config::new().match_kind(MatchKind::All))
                .build(&pattern)
                .map_err(unreadable)
        };
        let longest = has(&["|", ")?", ")*", ")+", "){"]).then(all).transpose()?;
        Ok(Self { first, longest, leading: OnceLock::new() })
    }

    fn finder(&self) -> Option<Finder<'_>> {
        let compile = || {
            let tree = syntax::parse(self.first.as_str()).ok().filter(|_| self.longest.is_none())?;
            let starts = Prefilter::from_hir_prefix(MatchKind::LeftmostFirst, &tree).filter(Prefilter::is_fast);
            Some((meta::Builder::new().build_from_hir(&tree).ok()?, starts))
        };
        let (regex, starts) = self.leading.get_or_init(compile).as_ref()?;
        Some(Finder { regex, starts: starts.as_ref(), cache: regex.create_cache(), groups: regex.create_captures() })
    }

    /// The pattern as a kernel's state, which is equal to another with the same text.
    pub(in crate::dialect) fn named(self) -> Named<Self> {
        Named { name: format!("{:?}", self.first.as_str()), value: self }
    }

    pub(in crate::dialect) fn regex(&self) -> &Regex {
        &self.first
    }

    pub(in crate::dialect) fn has_groups(&self) -> bool {
        self.first.captures_len() > 1
    }

    fn matches<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
        match self.longest {
            None => Either::Left(self.first.find_iter(text).map(|found| found.range())),
            Some(_) => Either::Right(self.groups(text).filter_map(|mut groups| groups.swap_remove(0))),
        }
    }

    /// The groups of each match.
    pub(in crate::dialect) fn groups<'a>(&'a self, text: &'a str) -> impl Iterator<Item = Groups> + 'a {
        let Some(longest) = &self.longest else {
            let all = self.first.captures_iter(text);
            return Either::Left(all.map(|groups| groups.iter().map(|group| Some(group?.range())).collect::<Groups>()));
        };
        let next = move |rest: &Input, groups: &mut Captures| {
            match (!rest.is_done()).then(|| self.first.find_at(text, rest.start())).flatten() {
                Some(first) => {
                    longest.search_captures(&rest.clone().range(first.start()..).anchored(Anchored::Yes), groups)
                }
                None => groups.clear(),
            }
            Ok(())
        };
        let all = Searcher::new(Input::new(text)).into_captures_iter(longest.create_captures(), next).infallible();
        Either::Right(all.map(|groups| groups.iter().map(|group| Some(group?.range())).collect::<Groups>()))
    }
}

fn unreadable(error: impl fmt::Display) -> Error {
    let cause = error.to_string();
    let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
    Error::query(format!("cannot read the regular expression: {cause}"))
}

/// Writes a dialect's pattern in Rust's syntax, where `\d`, `\s`, `\w` and `\b` know all of Unicode and not just ASCII,
/// classes can be nested and combined, and a brace always starts a count. Also gives the pattern's bare syntax, with a
/// dot for each escape and each character of a class.
fn translate(mut rest: &str) -> (String, String) {
    let (mut pattern, mut syntax, mut in_class) = (String::new(), String::new(), false);
    while let Some(c) = rest.chars().next() {
        let after = &rest[c.len_utf8()..];
        let through = |end: &str| rest.find(end).map_or(rest, |at| &rest[..at + end.len()]);
        let (read, written): (&str, Option<String>) = match (c, after.chars().next()) {
            ('\\', Some('Q')) => {
                let quoted = &through("\\E")[2..];
                (through("\\E"), Some(regex::escape(quoted.strip_suffix("\\E").unwrap_or(quoted))))
            }
            ('\\', Some('p' | 'P' | 'x')) if after[1..].starts_with('{') => (through("}"), None),
            ('\\', Some(next)) => {
                let written = match next {
                    'd' => Some("[0-9]".to_owned()),
                    'D' => Some("[^0-9]".to_owned()),
                    's' => Some(r"[\t\n\f\r ]".to_owned()),
                    'S' => Some(r"[^\t\n\f\r ]".to_owned()),
                    'w' => Some("[[:word:]]".to_owned()),
                    'W' => Some("[[:^word:]]".to_owned()),
                    'b' | 'B' => Some(format!(r"(?-u:\{next})")),
                    '<' | '>' => Some(next.to_string()),
                    _ => None,
                };
                (&rest[..1 + next.len_utf8()], written)
            }
            ('[', Some(':')) if in_class && rest.contains(":]") => (through(":]"), None),
            ('[' | '&' | '~', _) if in_class => (&rest[..1], Some(format!("\\{c}"))),
            ('-', Some('-')) if in_class && pattern.trim_end_matches('^').ends_with('[') => ("-", Some(r"\-".into())),
            ('-', Some('-')) if in_class => ("--", Some(r"-\-".into())),
            ('[', _) => {
                in_class = true;
                let opening = ["[^]", "[]"].into_iter().find(|opening| rest.starts_with(opening));
                (opening.unwrap_or("["), None)
            }
            ('{', _) if !in_class && !is_count(through("}")) => ("{", Some("\\{".to_owned())),
            _ => {
                in_class &= c != ']';
                (&rest[..c.len_utf8()], None)
            }
        };
        pattern += written.as_deref().unwrap_or(read);
        // A closing brace is a plain character unless it ends a count.
        let ends_no_count =
            c == '}' && !syntax.trim_end_matches(|c: char| c.is_ascii_digit() || c == ',').ends_with('{');
        syntax.push(if in_class || c == '\\' || written.is_some() || ends_no_count { '.' } else { c });
        rest = &rest[read.len()..];
    }
    (pattern, syntax)
}

/// Whether the text is a count such as `{2}`, `{2,}` or `{2,5}`.
fn is_count(braced: &str) -> bool {
    braced[1..].strip_suffix('}').is_some_and(|bounds| {
        let (least, most) = bounds.split_once(',').unwrap_or((bounds, ""));
        !least.is_empty() && least.bytes().chain(most.bytes()).all(|digit| digit.is_ascii_digit())
    })
}

/// How a pattern is read.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::dialect) struct Options {
    /// Flags in the pattern's own syntax, such as `(?i)`.
    pub modes: String,
    pub is_literal: bool,
    /// Set when the pattern must match all of the text.
    pub is_whole: bool,
    /// Whether a search follows Snowflake: the longest match wins, and an empty pattern matches nothing.
    pub is_posix: bool,
}

impl Options {
    pub(in crate::dialect) fn compile(&self, written: &str) -> Result<Pattern> {
        let (modes, written) = (&self.modes, if self.is_literal { &regex::escape(written) } else { written });
        match (self.is_whole, written) {
            (true, _) => Pattern::new(&format!(r"{modes}\A(?:{written})\z"), false),
            (false, "") if self.is_posix => Pattern::new(NOTHING, false),
            (false, _) => Pattern::new(&format!("{modes}{written}"), self.is_posix),
        }
    }
}

/// The result that is made from the matches. After the text and the pattern, the arguments are the position from which
/// to look, the number of a match, and the number of a group or else the replacement. The group -1 is the first, if
/// there is one.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) enum Search {
    /// Takes only the text and the pattern.
    Occurs,
    /// Takes no more than the position.
    Count,
    Extract,
    /// Takes a further argument, which is 1 for the position after the group.
    Position,
    /// Replaces every match for the number 0.
    Replace,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) struct Regexp {
    pub search: Search,
    pub options: Options,
    /// The pattern of every row, if it is known.
    pub constant: Option<Named<Pattern>>,
    pub dialect: Dialect,
}

impl Kernel for Regexp {
    const TAKES_CONSTANTS: bool = true;

    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let constant = self.constant.as_ref().filter(|_| !matches!(self.search, Search::Occurs | Search::Count));
        let mut finder = constant.and_then(|pattern| pattern.value.finder());
        match (&self.search, &self.constant) {
            (Search::Occurs, Some(Named { value: pattern, .. })) => {
                Ok(Arc::new(BooleanArray::from_unary(args[0].as_string_view(), |text| pattern.first.is_match(text))))
            }
            (Search::Occurs, None) => self.each(args, |pattern, row| Ok(pattern.first.is_match(row.text(0)))),
            (Search::Count, _) => self
                .each(args, |pattern, row| Ok(searched(row)?.map_or(0, |text| pattern.matches(text).count() as i64))),
            (Search::Extract, _) => self.each(args, |pattern, row| {
                Ok(group(pattern, row, finder.as_mut())?
                    .map(|(text, found)| &text[found])
                    .or((row.dialect() == Dialect::DuckDb).then_some("")))
            }),
            (Search::Position, _) => self.each(args, |pattern, row| {
                let Some((text, found)) = group(pattern, row, finder.as_mut())? else { return Ok(0) };
                let passed = if row.integer(5) == 0 { found.start } else { found.end };
                Ok(row.integer(2) + text[..passed].chars().count() as i64)
            }),
            (Search::Replace, _) => self.each(args, |pattern, row| replace(pattern, row, finder.as_mut())),
        }
    }
}

impl Regexp {
    fn each<'a, R: Output>(
        &self,
        args: &'a [ArrayRef],
        mut function: impl FnMut(&Pattern, Row<'a>) -> Result<R>,
    ) -> Result<ArrayRef> {
        let mut cache = HashMap::new();
        map_rows(args, self.dialect, |row| {
            if let Some(pattern) = self.constant.as_ref().map(|known| &known.value).or_else(|| cache.get(row.text(1))) {
                return function(pattern, row);
            }
            if cache.len() == MAX_CACHED {
                cache.clear();
            }
            function(cache.entry(row.text(1)).or_insert(self.options.compile(row.text(1))?), row)
        })
    }
}

/// The text from its position on, unless that is past its end.
fn searched(row: Row<'_>) -> Result<Option<&str>> {
    let (text, position @ 1..) = (row.text(0), row.integer(2)) else {
        return Err(Error::data("a regular expression's position counts from 1"));
    };
    if position == 1 {
        return Ok(Some(text));
    }
    let mut starts = text.char_indices().map(|(byte, _)| byte).chain([text.len()]);
    Ok(starts.nth(position as usize - 1).map(|start| &text[start..]))
}

/// The text that is searched, and where the wanted group lies in it.
fn group<'a>(pattern: &Pattern, row: Row<'a>, finder: Option<&mut Finder>) -> Result<Option<(&'a str, Range<usize>)>> {
    let (number @ 1.., group @ -1..) = (row.integer(3), row.integer(4)) else {
        return Err(Error::data("a regular expression's matches count from 1, and its groups from 0"));
    };
    let Some(text) = searched(row)? else { return Ok(None) };
    let group = if group < 0 { usize::from(pattern.has_groups()) } else { group as usize };
    let found = match finder.filter(|_| number == 1) {
        Some(finder) => finder.find(text, group),
        None if group == 0 => pattern.matches(text).nth(number as usize - 1),
        None => pattern.groups(text).nth(number as usize - 1).and_then(|groups| groups.get(group)?.clone()),
    };
    Ok(found.map(|found| (text, found)))
}

fn replace(pattern: &Pattern, row: Row, finder: Option<&mut Finder>) -> Result<String> {
    let (whole, replacement) = (row.text(0), row.text(4));
    let Some(text) = searched(row)? else { return Ok(whole.to_owned()) };
    let (skipped, count) = match row.integer(3) {
        ..0 => return Err(Error::data("a regular expression's matches count from 1, or 0 stands for all")),
        0 => (0, usize::MAX),
        number => (number as usize - 1, 1),
    };
    let (mut result, mut copied) = (String::with_capacity(whole.len() + replacement.len()), 0);
    result += &whole[..whole.len() - text.len()];
    if replacement.contains('\\') {
        for groups in pattern.groups(text).skip(skipped).take(count) {
            let group = |number: usize| groups.get(number).cloned().flatten().unwrap_or_default();
            result += &text[std::mem::replace(&mut copied, group(0).end)..group(0).start];
            let mut written = replacement.chars();
            while let Some(c) = written.next() {
                match (c, if c == '\\' { written.next() } else { None }) {
                    ('\\', Some(digit @ '0'..='9')) => {
                        result += &text[group(digit as usize - '0' as usize)];
                    }
                    ('\\', Some('\\')) | (_, None) => result.push(c),
                    _ => return Err(unsupported("a backslash in a replacement, except before a digit or a backslash")),
                }
            }
        }
    } else {
        let matches = match finder.filter(|_| (skipped, count) == (0, 1)) {
            Some(finder) => Either::Left(finder.find(text, 0).into_iter()),
            None => Either::Right(pattern.matches(text).skip(skipped).take(count)),
        };
        for found in matches {
            result += &text[std::mem::replace(&mut copied, found.end)..found.start];
            result += replacement;
        }
    }
    Ok(result + &text[copied..])
}

/// Puts a backslash before every ASCII character that is not part of a word.
pub(in crate::dialect) fn escape(row: Row) -> Result<String> {
    let is_special = |c: &char| c.is_ascii() && !c.is_ascii_alphanumeric() && *c != '_';
    Ok(row.text(0).chars().flat_map(|c| is_special(&c).then_some('\\').into_iter().chain([c])).collect())
}
