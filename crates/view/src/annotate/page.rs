//! The order of instructions and source lines.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use perfx_profile::query::{Annotation, Line, Scope};

use crate::source::{Source, Sources, Trouble};
use crate::text::escape;

/// How many lines without code may be shown above a line, such as a comment or the start of a statement.
const LEADING_LINES: usize = 5;

/// A row of a [`Page`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Row {
    /// A line of source. It stands above each run of instructions that stem from it.
    Source(Line),
    /// An instruction, by its index.
    Instruction(usize),
}

struct File {
    source: Arc<Source>,
    path: String,
    name: String,
}

/// The rows of one annotation.
#[derive(Default)]
pub struct Page {
    rows: Vec<Row>,
    files: HashMap<u32, File>,
    main_file: Option<u32>,
}

impl Page {
    /// Orders an annotation's rows; without `sources`, only its instructions.
    pub fn new(scope: &Scope, annotation: &Annotation, sources: Option<&Sources>) -> Self {
        let Some(sources) = sources else {
            return Self { rows: (0..annotation.facts.len()).map(Row::Instruction).collect(), ..Self::default() };
        };
        let lines = || annotation.facts.iter().filter_map(|facts| facts.line);
        let mut page = Self { main_file: lines().next().map(|line| line.file), ..Self::default() };
        let (with_code, mut shown, mut current) = (HashSet::from_iter(lines()), HashSet::default(), None);
        for (index, facts) in annotation.facts.iter().enumerate() {
            if let Some(line) = facts.line.filter(|&line| current.replace(line) != Some(line)) {
                page.files.entry(line.file).or_insert_with(|| {
                    let wanted = &annotation.source_files[line.file as usize];
                    let source = sources.get(&scope.profile.files, annotation.subject.function.file, wanted);
                    File { source, path: path_text(annotation, line, true), name: path_text(annotation, line, false) }
                });
                let leading = if shown.insert(line) { page.leading_lines(line, &with_code) } else { 0 };
                let numbers = line.number - leading..=line.number;
                page.rows.extend(numbers.map(|number| Row::Source(Line { number, ..line })));
            }
            page.rows.push(Row::Instruction(index));
        }
        page
    }

    /// How many of the lines just above one belong with it. Code that was inlined from other files gets none.
    fn leading_lines(&self, line: Line, with_code: &HashSet<Line>) -> u32 {
        let belongs = |above: &Line| {
            self.main_file == Some(line.file)
                && !with_code.contains(above)
                && !self.text(*above).is_none_or(|text| ends_something(&text))
        };
        (1..line.number).rev().map(|number| Line { number, ..line }).take(LEADING_LINES).take_while(belongs).count()
            as u32
    }

    /// The rows.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// The text of a [`Row::Source`], if its file was found. It is safe to print, but may hold tabs.
    pub fn text(&self, line: Line) -> Option<Cow<'_, str>> {
        self.files.get(&line.file)?.source.text.as_ref()?.line(line.number)
    }

    /// The path of the file that the function starts in, and what is wrong with that file.
    pub fn main_file(&self) -> Option<(&str, Option<&Trouble>)> {
        let file = &self.files[&self.main_file?];
        Some((&file.path, file.source.trouble.as_ref()))
    }

    /// The file of a [`Row::Source`], unless the line's number and text say enough.
    pub fn file_to_name(&self, line: Line, full_path: bool) -> Option<&str> {
        let file =
            self.files.get(&line.file).filter(|_| self.main_file != Some(line.file) || self.text(line).is_none())?;
        Some(if full_path { &file.path } else { &file.name })
    }
}

/// Whether a line is blank, or seems to end a block or a declaration of the file's.
fn ends_something(line: &str) -> bool {
    let is_outermost = !line.starts_with(char::is_whitespace);
    line.is_empty() || line.ends_with('}') || is_outermost && (line.ends_with(';') || line.starts_with('#'))
}

/// The path or the name of a line's file, safe to print.
pub fn path_text(annotation: &Annotation, line: Line, full_path: bool) -> String {
    let path = &annotation.source_files[line.file as usize].path;
    escape(&path.file_name().filter(|_| !full_path).unwrap_or(path.as_os_str()).to_string_lossy()).into_owned()
}
