//! The user's files, places in them, and the way back from rendered text to those places.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use crate::{Location, Position};

/// One of the user's files.
#[derive(Debug)]
pub(crate) struct SourceFile {
    pub path: PathBuf,
    pub text: Arc<str>,
    /// Whether its text must stay out of messages.
    pub holds_secrets: bool,
}

impl SourceFile {
    pub fn new(path: impl Into<PathBuf>, text: &str) -> Arc<Self> {
        Arc::new(Self { path: path.into(), text: text.into(), holds_secrets: false })
    }

    /// The place at a byte offset.
    pub fn at(self: &Arc<Self>, offset: usize) -> SourcePlace {
        SourcePlace { file: self.clone(), offset: Some(offset) }
    }

    /// The file as a whole.
    pub fn whole(self: &Arc<Self>) -> SourcePlace {
        SourcePlace { file: self.clone(), offset: None }
    }
}

/// A [`Location`] whose line is counted only if an error needs it.
#[derive(Clone, Debug)]
pub(crate) struct SourcePlace {
    pub file: Arc<SourceFile>,
    pub offset: Option<usize>,
}

impl SourcePlace {
    pub fn location(&self) -> Location {
        let SourceFile { path, text, holds_secrets } = &*self.file;
        let position = self.offset.and_then(|offset| text.get(..offset)).map(|before| Position {
            line: before.matches('\n').count() + 1,
            column: before.chars().rev().take_while(|&c| c != '\n').count() + 1,
        });
        Location { path: path.clone(), position, text: (!holds_secrets).then(|| text.clone()) }
    }
}

/// The part of a file that is one template.
#[derive(Clone, Debug)]
pub(crate) struct Excerpt {
    pub file: Arc<SourceFile>,
    pub range: Range<usize>,
}

impl Excerpt {
    pub fn whole(file: &Arc<SourceFile>) -> Self {
        Self { file: file.clone(), range: 0..file.text.len() }
    }

    pub fn text(&self) -> &str {
        &self.file.text[self.range.clone()]
    }
}

/// Where a part of a rendered text came from.
#[derive(Clone, Debug)]
pub(super) struct Origin {
    /// Where the part starts in the rendered text.
    pub output: usize,
    /// Where its text or its expression starts in the file.
    pub at: usize,
    /// How many bytes were copied from there.
    pub verbatim: usize,
}

/// Says where each part of a rendered text came from.
#[derive(Clone, Debug)]
pub(crate) struct SourceMap {
    pub file: Arc<SourceFile>,
    pub(super) origins: Vec<Origin>,
}

impl SourceMap {
    /// The origin of a position in `rendered`: the same character for plain text, and otherwise the expression.
    pub fn place(&self, rendered: &str, position: Position) -> SourcePlace {
        let line_start: usize =
            rendered.split_inclusive('\n').take(position.line.saturating_sub(1)).map(str::len).sum();
        let columns = rendered[line_start..].chars().take_while(|&c| c != '\n').take(position.column.saturating_sub(1));
        let offset = line_start + columns.map(char::len_utf8).sum::<usize>();
        let started = self.origins.partition_point(|origin| origin.output <= offset);
        let Some(origin) = self.origins[..started].last() else { return self.file.whole() };
        self.file.at(origin.at + (offset - origin.output).min(origin.verbatim))
    }
}
