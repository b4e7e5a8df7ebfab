//! Python's `re`.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use fancy_regex::Regex;
use minijinja::value::{Object, ObjectRepr, Value};
use parking_lot::Mutex;

use super::{Arguments, Dict, Given, Shape};
use crate::template::limits::{check_items, check_text, spend, spend_on};
use crate::{Error, Result};

/// Each flag's names, its value and its inline letter.
const FLAGS: [([&str; 2], i64, &str); 5] = [
    (["I", "IGNORECASE"], 2, "i"),
    (["M", "MULTILINE"], 8, "m"),
    (["S", "DOTALL"], 16, "s"),
    (["U", "UNICODE"], 32, ""),
    (["X", "VERBOSE"], 64, "x"),
];

/// The patterns compiled so far. Compiling costs far more than matching, and macros reuse a few for every column.
static COMPILED: LazyLock<Mutex<HashMap<String, Arc<Regex>>>> = LazyLock::new(Mutex::default);
const MAX_COMPILED: usize = 256;

pub(in crate::template) fn flag(name: &str) -> Option<Value> {
    FLAGS.iter().find(|(names, ..)| names.contains(&name)).map(|&(_, value, _)| value.into())
}

/// Calls one of the module's functions.
pub(in crate::template) fn call(name: &str, arguments: &Arguments) -> Result<Value> {
    let first = arguments.get(0, "pattern").cloned().unwrap_or_default();
    if name == "escape" {
        let escaped = |c: char| "()[]{}?*+-|^$\\.&~# \t\n\r".contains(c).then_some('\\').into_iter().chain([c]);
        return Ok(first.string()?.chars().flat_map(escaped).collect::<String>().into());
    }
    let flags_at = match name {
        "compile" => 1,
        "sub" | "subn" => 4,
        "split" => 3,
        _ => 2,
    };
    let flags = arguments.get(flags_at, "flags").map_or(Ok(0), Value::integer)?;
    let pattern = match first.downcast_object_ref::<Pattern>() {
        Some(pattern) => pattern.clone(),
        None => Pattern { text: first.string()?.to_owned(), flags },
    };
    if name == "compile" {
        return pattern.compile(("", ""), false).map(|_| Value::from_object(pattern));
    }
    let mut rest = arguments.clone();
    rest.positional = rest.positional.into_iter().take(flags_at).skip(1).collect();
    rest.named.retain(|(name, _)| !["pattern", "flags"].contains(&&**name));
    Ok(pattern.method(name, &rest)?.unwrap_or_default())
}

/// Calls a method of a pattern or a match.
pub(super) fn method(value: &Value, name: &str, arguments: &Arguments) -> Result<Option<Value>> {
    match (value.downcast_object_ref::<Pattern>(), value.downcast_object_ref::<Match>()) {
        (Some(pattern), _) => pattern.method(name, arguments),
        (_, Some(found)) => found.method(name, arguments),
        _ => Ok(None),
    }
}

#[derive(Clone, Debug)]
struct Pattern {
    text: String,
    flags: i64,
}

impl Pattern {
    fn fault(&self, error: impl fmt::Display) -> Error {
        Error::query(format!("the regular expression `{}` failed: {error}", self.text))
    }

    fn compile(&self, (before, after): (&str, &str), ends_line: bool) -> Result<Arc<Regex>> {
        let letters: String = FLAGS.iter().filter(|(_, value, _)| self.flags & value != 0).map(|flag| flag.2).collect();
        let end_of_comment = if letters.contains('x') { "\n" } else { "" };
        let source = format!("{before}(?{letters}:{}{end_of_comment}){after}", translate(&self.text, ends_line));
        if let Some(regex) = COMPILED.lock().get(&source) {
            return Ok(regex.clone());
        }
        spend(5_000)?;
        let regex = Arc::new(Regex::new(&source).map_err(|error| self.fault(error))?);
        let mut compiled = COMPILED.lock();
        if compiled.len() == MAX_COMPILED {
            compiled.clear();
        }
        compiled.insert(source, regex.clone());
        Ok(regex)
    }

    /// The first `most` matches, or all of them for 0.
    fn matches(&self, subject: &Value, anchors: (&str, &str), most: usize) -> Result<Vec<Match>> {
        spend_on(subject)?;
        let (text, mut from, mut matches) = (subject.string()?, 0, Vec::new());
        let regex = self.compile(anchors, text.ends_with('\n'))?;
        // Unlike the library's own loop, Python's allows an empty match right after another match.
        while from <= text.len() && (most == 0 || matches.len() < most) {
            let Some(captures) = regex.captures_from_pos(text, from).map_err(|error| self.fault(error))? else { break };
            let groups = (0..captures.len()).map(|index| captures.get(index).map(|group| group.range())).collect();
            let found = Match { regex: regex.clone(), subject: subject.clone(), groups };
            let whole = found.whole();
            from = whole.end
                + if whole.is_empty() { text[whole.end..].chars().next().map_or(1, char::len_utf8) } else { 0 };
            matches.push(found);
            spend(10).and_then(|()| check_items(matches.len()))?;
        }
        Ok(matches)
    }

    fn method(&self, name: &str, arguments: &Arguments) -> Result<Option<Value>> {
        let all = || self.matches(&arguments.bind(["string"])?[0], ("", ""), 0);
        Ok(Some(match name {
            "search" | "match" | "fullmatch" => {
                let anchors = (if name == "search" { "" } else { r"\A" }, if name == "fullmatch" { r"\z" } else { "" });
                self.matches(&arguments.bind(["string"])?[0], anchors, 1)?.pop().map(Value::from_object).into()
            }
            "finditer" => Shape::Generator.of(all()?.into_iter().map(Value::from_object)),
            "findall" => Shape::List.of(all()?.iter().map(|found| match found.groups.len() {
                len @ ..=2 => found.group(len - 1).unwrap_or_default().into(),
                len => Shape::Tuple.of((1..len).map(|index| found.group(index).unwrap_or_default())),
            })),
            "split" => {
                let [subject, most] = arguments.bind(["string", "maxsplit"])?;
                let (text, mut parts, mut from) = (subject.string()?, Vec::new(), 0);
                for found in self.matches(&subject, ("", ""), most.size_or(0)?)? {
                    parts.push(Value::from(&text[from..found.whole().start]));
                    parts.extend((1..found.groups.len()).map(|index| Value::from(found.group(index))));
                    from = found.whole().end;
                }
                Shape::List.of(parts.into_iter().chain([text[from..].into()]))
            }
            "sub" | "subn" => {
                let [template, subject, most] = arguments.bind(["repl", "string", "count"])?;
                let matches = self.matches(&subject, ("", ""), most.size_or(0)?)?;
                let (text, mut out, mut from) = (subject.string()?, String::new(), 0);
                for found in &matches {
                    out.extend([&text[from..found.whole().start], &found.expand(template.string()?)?]);
                    check_text(out.len())?;
                    from = found.whole().end;
                }
                let out = Value::from(out + &text[from..]);
                if name == "sub" { out } else { Shape::Tuple.of([out, matches.len().into()]) }
            }
            _ => return Ok(None),
        }))
    }
}

/// Respells what Python reads differently: `\Z`, `\<`, `\>`, and `[`, `&` and `~` within a class.
/// `$` also matches before a last newline, which takes a slower engine, and so is left out unless the text `ends_line`.
fn translate(pattern: &str, ends_line: bool) -> String {
    let (mut out, mut chars, mut class_start) = (String::new(), pattern.chars(), None);
    while let Some(c) = chars.next() {
        match (c, class_start) {
            ('\\', _) => match chars.next() {
                Some('Z') => out.push_str(r"\z"),
                Some(plain @ ('<' | '>')) => out.push(plain),
                other => out.extend([c].into_iter().chain(other)),
            },
            ('$', None) if ends_line => out.push_str(r"(?:$|(?=\n\z))"),
            ('[', None) => {
                out.push(c);
                class_start = Some(out.len());
            }
            (']', Some(start)) if !["", "^"].contains(&&out[start..]) => {
                out.push(c);
                class_start = None;
            }
            ('[' | ']' | '&' | '~', Some(_)) => out.extend(['\\', c]),
            _ => out.push(c),
        }
    }
    out
}

impl Object for Pattern {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        (key.as_str()? == "pattern").then(|| Value::from(&self.text))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "re.compile('{}')", self.text)
    }
}

#[derive(Debug)]
struct Match {
    regex: Arc<Regex>,
    subject: Value,
    groups: Vec<Option<Range<usize>>>,
}

impl Match {
    fn whole(&self) -> Range<usize> {
        self.groups[0].clone().unwrap_or_default()
    }

    fn group(&self, index: usize) -> Option<&str> {
        self.subject.as_str()?.get(self.groups.get(index)?.clone()?)
    }

    fn index(&self, group: &Value) -> Result<usize> {
        let index = match group.as_str() {
            Some(name) => name.parse().ok().or_else(|| self.regex.capture_names().position(|own| own == Some(name))),
            None => Some(group.size_or(0)?),
        };
        index
            .filter(|&index| index < self.groups.len())
            .ok_or_else(|| Error::query(format!("the pattern has no group {group}")))
    }

    fn expand(&self, mut template: &str) -> Result<String> {
        let mut out = String::new();
        while let Some((before, rest)) = template.split_once('\\') {
            out.push_str(before);
            let digits = rest.bytes().take(2).take_while(u8::is_ascii_digit).count();
            let named = rest.strip_prefix("g<").and_then(|rest| rest.split_once('>'));
            let (piece, after) = match (named.or((digits > 0).then(|| rest.split_at(digits))), rest.chars().next()) {
                (Some((group, after)), _) => (self.group(self.index(&group.into())?).unwrap_or_default(), after),
                (_, Some('n')) => ("\n", &rest[1..]),
                (_, Some('t')) => ("\t", &rest[1..]),
                (_, Some('r')) => ("\r", &rest[1..]),
                (_, Some('\\')) => ("\\", &rest[1..]),
                _ => ("\\", rest),
            };
            out.push_str(piece);
            check_text(out.len())?;
            template = after;
        }
        Ok(out + template)
    }

    fn method(&self, name: &str, arguments: &Arguments) -> Result<Option<Value>> {
        let first = arguments.get(0, "default").cloned().unwrap_or_default();
        let or_default = |index| self.group(index).map_or_else(|| first.clone().or_none(), Value::from);
        Ok(Some(match name {
            "group" if arguments.positional.len() > 1 => {
                let groups = arguments.positional.iter().map(|group| Ok(self.group(self.index(group)?)));
                Shape::Tuple.of(groups.collect::<Result<Vec<_>>>()?)
            }
            "group" => self.group(self.index(&first)?).into(),
            "groups" => Shape::Tuple.of((1..self.groups.len()).map(or_default)),
            "groupdict" => Dict::of(
                self.regex.capture_names().enumerate().filter_map(|(index, name)| Some((name?, or_default(index)))),
            ),
            "expand" => self.expand(first.string()?)?.into(),
            "start" | "end" | "span" => {
                let (text, range) = (self.subject.string()?, self.groups[self.index(&first)?].clone());
                let [start, end] =
                    range.map_or([-1; 2], |at| [at.start, at.end].map(|at| text[..at].chars().count() as i64));
                let asked = if name == "start" { start } else { end };
                if name == "span" { Shape::Tuple.of([start, end]) } else { asked.into() }
            }
            _ => return Ok(None),
        }))
    }
}

impl Object for Match {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let group = self.index(key).ok().map(|index| self.group(index).into());
        group.or_else(|| (key.as_str()? == "string").then(|| self.subject.clone()))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<re.Match object; match='{}'>", self.group(0).unwrap_or_default())
    }
}
