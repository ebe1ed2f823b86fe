//! The answer to a query, and how the parts that workers found become one.

use std::borrow::Cow;
use std::hash::Hash;
use std::path::PathBuf;

use hashbrown::HashMap;

/// The position of a file in [`Sources::files`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(pub(super) u32);

/// The position of a name in [`Sources::names`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NameId(pub(super) u32);

impl FileId {
    /// The position itself.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl NameId {
    /// The position itself.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A source file, as the compiler saw it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceFile {
    /// Its name joined to its directory and that of the compilation, which reproducible builds leave relative.
    pub path: PathBuf,
    /// The digest of its content, which DWARF 5 may have.
    pub md5: Option<[u8; 16]>,
}

/// A place in a source file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// The file.
    pub file: FileId,
    /// From 1; zero for code that stems from no one line.
    pub line: u32,
    /// From 1; zero if unknown.
    pub column: u32,
    /// What tells apart the blocks that stem from one line.
    pub discriminator: u32,
}

/// The qualified name of a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FunctionName {
    /// The name.
    pub text: Box<str>,
    /// Whether it is a linkage name, still to be demangled.
    pub mangled: bool,
}

/// One inlined call.
#[derive(Clone, Copy, Debug)]
pub struct InlineFrame {
    /// The function that was inlined.
    pub name: NameId,
    /// Where the next frame outwards calls it.
    pub call_site: Option<Location>,
    /// The position of that frame, which is before this one's, unless it is the physical function.
    pub(super) outer: Option<u32>,
}

/// What is known of each queried address, by its position in the query. Each file and name is there once, and they
/// are in the same order at any thread count.
#[derive(Debug, Default)]
pub struct Sources {
    locations: Vec<Option<Location>>,
    innermost: Vec<Option<u32>>,
    frames: Vec<InlineFrame>,
    files: Vec<SourceFile>,
    names: Vec<FunctionName>,
}

/// The locations from one line program, with file ids of its own.
#[derive(Default)]
pub(super) struct LinePart {
    pub(super) locations: Vec<(usize, Location)>,
    pub(super) files: Vec<SourceFile>,
}

/// The inline frames from one unit, with ids of its own.
#[derive(Default)]
pub(super) struct InlinePart<'a> {
    pub(super) innermost: Vec<(usize, u32)>,
    pub(super) frames: Vec<InlineFrame>,
    pub(super) files: Vec<SourceFile>,
    pub(super) names: Vec<RawName<'a>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct RawName<'a> {
    pub(super) text: Cow<'a, [u8]>,
    pub(super) mangled: bool,
}

impl Sources {
    /// Where the code at an address was written, which is in the innermost inline frame if there is one.
    pub fn location(&self, index: usize) -> Option<Location> {
        *self.locations.get(index)?
    }

    /// The inline frames at an address, innermost first. The function that holds the code is not among them.
    pub fn inlined(&self, index: usize) -> impl Iterator<Item = &InlineFrame> + Clone {
        let frame = |position: Option<u32>| Some(&self.frames[position? as usize]);
        std::iter::successors(frame(self.innermost.get(index).copied().flatten()), move |inner| frame(inner.outer))
    }

    /// All files that locations refer to.
    pub fn files(&self) -> &[SourceFile] {
        &self.files
    }

    /// All names that inline frames refer to.
    pub fn names(&self) -> &[FunctionName] {
        &self.names
    }

    /// The file of one of this answer's locations.
    pub fn file(&self, id: FileId) -> &SourceFile {
        &self.files[id.index()]
    }

    /// The name of one of this answer's frames.
    pub fn name(&self, id: NameId) -> &FunctionName {
        &self.names[id.index()]
    }

    pub(super) fn merge(count: usize, lines: Vec<LinePart>, inlines: Vec<InlinePart<'_>>) -> Self {
        let (mut files, mut names) = (Interner::default(), Interner::default());
        let moved = |location: Location, ids: &[u32]| Location { file: FileId(ids[location.file.index()]), ..location };
        let mut locations = vec![None; if lines.is_empty() { 0 } else { count }];
        for part in lines {
            let file_ids = files.ids(part.files);
            for (index, location) in part.locations {
                locations[index] = Some(moved(location, &file_ids));
            }
        }
        let mut innermost = vec![None; if inlines.is_empty() { 0 } else { count }];
        let mut frames = Vec::with_capacity(inlines.iter().map(|part| part.frames.len()).sum());
        for part in inlines {
            let (file_ids, name_ids, first) = (files.ids(part.files), names.ids(part.names), frames.len() as u32);
            frames.extend(part.frames.iter().map(|frame| InlineFrame {
                name: NameId(name_ids[frame.name.index()]),
                call_site: frame.call_site.map(|site| moved(site, &file_ids)),
                outer: frame.outer.map(|outer| first + outer),
            }));
            for (index, frame) in part.innermost {
                innermost[index] = Some(first + frame);
            }
        }
        let decode = |RawName { text, mangled }| FunctionName { text: String::from_utf8_lossy(&text).into(), mangled };
        let names = names.into_values().map(decode).collect();
        Self { locations, innermost, frames, files: files.into_values().collect(), names }
    }
}

/// Numbers distinct values in the order in which they come.
pub(super) struct Interner<T>(HashMap<T, u32>);

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Hash + Eq> Interner<T> {
    pub(super) fn id(&mut self, value: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(value).or_insert(next)
    }

    fn ids(&mut self, values: Vec<T>) -> Vec<u32> {
        values.into_iter().map(|value| self.id(value)).collect()
    }

    pub(super) fn into_values(self) -> impl Iterator<Item = T> {
        let mut values: Vec<(T, u32)> = self.0.into_iter().collect();
        values.sort_unstable_by_key(|&(_, id)| id);
        values.into_iter().map(|(value, _)| value)
    }
}
