//! One thread's stacks, frames, functions and strings. Each table refers to the next by index.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use perfx_data::CpuMode;
use perfx_profile::query::{Caption, Category, Picked};
use perfx_profile::stream::Slice;
use perfx_profile::{FileId, FunctionId, LocationId, SourceFileId};
use serde::Serialize;

use super::Numbering;
use super::columns::Table;
use super::tree::Tree;

/// The type of a resource that is a library.
const LIBRARY: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Frame {
    function: u32,
    line: Option<u32>,
    inline_depth: u32,
    /// The physical function.
    symbol: Option<u32>,
    category: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Function {
    name: u32,
    resource: Option<u32>,
    source_file: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Resource {
    name: u32,
    file: FileId,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Symbol {
    name: u32,
    resource: u32,
    address: u64,
}

#[derive(Default)]
pub struct Tables {
    /// Of frames.
    stacks: Tree,
    frames: Numbering<Frame>,
    functions: Numbering<Function>,
    resources: Numbering<Resource>,
    symbols: Numbering<Symbol>,
    strings: Numbering<Arc<str>>,
    /// The locations of the last sample, outermost first, each with the stack up to it. The next mostly starts alike.
    last: Vec<(LocationId, Option<u32>)>,
    /// A range of `frame_lists`.
    frames_at: HashMap<LocationId, Range<u32>>,
    /// The frames of one location after another, outermost first.
    frame_lists: Vec<u32>,
    /// With the one source file that the format allows a function.
    function_of: HashMap<FunctionId, (u32, Option<SourceFileId>)>,
}

/// The tables as the format has them.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Written<'a> {
    stack_table: StackTable,
    frame_table: Table<'a, Frame>,
    func_table: Table<'a, Function>,
    resource_table: Table<'a, (Resource, u32)>,
    native_symbols: Table<'a, Symbol>,
    string_array: Vec<&'a str>,
}

#[derive(Serialize)]
struct StackTable {
    length: usize,
    prefix: Vec<Option<u32>>,
    frame: Vec<u32>,
}

impl Tables {
    /// The index of a sample's stack.
    #[inline]
    pub fn stack(&mut self, picked: &Picked, slice: &Slice) -> u32 {
        let mut stack = None;
        for (depth, location) in picked.frames().rev().map(|frame| frame.location).enumerate() {
            if self.last.get(depth).is_none_or(|&(known, _)| known != location) {
                let step = (location, self.step(stack, location, slice));
                self.last.truncate(depth);
                self.last.push(step);
            }
            stack = self.last[depth].1;
        }
        stack.unwrap_or_default()
    }

    /// The stack that a prefix and all the frames of a location make.
    fn step(&mut self, prefix: Option<u32>, location: LocationId, slice: &Slice) -> Option<u32> {
        let range = self.frames_at.get(&location).cloned().unwrap_or_else(|| self.add_frames(location, slice));
        let frames = self.frame_lists[range.start as usize..range.end as usize].iter();
        frames.fold(prefix, |prefix, &frame| Some(self.stacks.child(prefix, frame)))
    }

    fn add_frames(&mut self, location: LocationId, slice: &Slice) -> Range<u32> {
        let (names, files) = (slice.names, &slice.timeline.files);
        let physical = names.function(names.physical(location));
        let resource = (physical.file != FileId::UNKNOWN).then(|| {
            self.resources
                .number(Resource { name: self.strings.number(files[physical.file].name().into()), file: physical.file })
        });
        let (category, mut symbol) = (Category::of(physical, files) as u32, None);
        let frames = (0..).zip(names.frames(location).iter().rev()).map(|(inline_depth, frame)| {
            let (function, source_file) = *self.function_of.entry(frame.function).or_insert_with(|| {
                let name = self.strings.number(Caption::name_of(names.function(frame.function), files));
                let file = frame.line.map(|at| at.file);
                let path = file.map(|file| self.strings.number(names.source_file(file).path.to_string_lossy().into()));
                (self.functions.number(Function { name, resource, source_file: path }), file)
            });
            if let (0, Some(resource)) = (inline_depth, resource) {
                // Profiles get shared, and the kernel's addresses are a secret.
                let address = if physical.mode == CpuMode::User && physical.size > 0 { physical.start } else { 0 };
                let name = self.functions.values[function as usize].name;
                symbol = Some(self.symbols.number(Symbol { name, resource, address }));
            }
            let line = frame.line.filter(|at| at.line > 0 && Some(at.file) == source_file).map(|at| at.line);
            self.frames.number(Frame { function, line, inline_depth, symbol, category })
        });
        let start = self.frame_lists.len() as u32;
        self.frame_lists.extend(frames);
        self.frames_at.entry(location).or_insert(start..self.frame_lists.len() as u32).clone()
    }

    /// The files that its code is in, in the order of first use.
    pub fn files(&self) -> impl ExactSizeIterator<Item = FileId> {
        self.resources.values.iter().map(|resource| resource.file)
    }

    /// `libraries` has the profile's number for each of [`Self::files`].
    pub fn written<'a>(&'a self, libraries: &'a [u32]) -> Written<'a> {
        let resources = Vec::from_iter(self.resources.values.iter().copied().zip(libraries.iter().copied()));
        let (prefix, frame): (Vec<_>, _) = self.stacks.nodes().unzip();
        Written {
            stack_table: StackTable { length: prefix.len(), prefix, frame },
            frame_table: Table::new(&self.frames.values)
                .column("func", |frame| frame.function)
                .column("line", |frame| frame.line)
                .column("inlineDepth", |frame| frame.inline_depth)
                .column("nativeSymbol", |frame| frame.symbol)
                .column("category", |frame| frame.category)
                .column("address", |_| -1)
                .column("subcategory", |_| 0)
                .column("innerWindowID", |_| 0)
                .column("column", |_| ()),
            func_table: Table::new(&self.functions.values)
                .column("name", |function| function.name)
                .column("resource", |function| function.resource.map_or(-1, i64::from))
                .column("fileName", |function| function.source_file)
                .column("isJS", |_| false)
                .column("relevantForJS", |_| false)
                .column("lineNumber", |_| ())
                .column("columnNumber", |_| ()),
            resource_table: Table::new(resources)
                .column("name", |(resource, _)| resource.name)
                .column("lib", |&(_, library)| library)
                .column("host", |_| ())
                .column("type", |_| LIBRARY),
            native_symbols: Table::new(&self.symbols.values)
                .column("name", |symbol| symbol.name)
                .column("libIndex", |symbol| libraries[symbol.resource as usize])
                .column("address", |symbol| symbol.address)
                .column("functionSize", |_| ()),
            string_array: self.strings.values.iter().map(|text| &**text).collect(),
        }
    }
}
