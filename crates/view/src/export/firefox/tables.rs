//! One thread's stacks, frames, functions and strings. Each table refers to the next by index.

use std::sync::Arc;

use foldhash::HashMap;
use perfx_data::CpuMode;
use perfx_profile::query::{Caption, Category, Picked};
use perfx_profile::stream::Slice;
use perfx_profile::{FileId, FunctionId, LocationId, SourceFileId};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Library, Numbering};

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
    library: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Symbol {
    name: u32,
    library: u32,
    address: u64,
}

#[derive(Default)]
pub struct Tables {
    /// A prefix and a frame.
    stacks: Numbering<(Option<u32>, u32)>,
    frames: Numbering<Frame>,
    functions: Numbering<Function>,
    resources: Numbering<Resource>,
    symbols: Numbering<Symbol>,
    strings: Numbering<Arc<str>>,
    /// The stack that a prefix and all the frames of a location make.
    steps: HashMap<(Option<u32>, LocationId), u32>,
    /// The locations of the last sample, outermost first, each with the stack up to it. The next mostly starts alike.
    last: Vec<(LocationId, Option<u32>)>,
    /// Outermost first.
    frames_at: HashMap<LocationId, Vec<u32>>,
    /// With the one source file that the format allows a function.
    function_of: HashMap<FunctionId, (u32, Option<SourceFileId>)>,
    resource_of: HashMap<FileId, u32>,
}

/// The tables as the format has them. The long one is not copied into JSON values.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Written<'a> {
    stack_table: StackTable,
    frame_table: Value,
    func_table: Value,
    resource_table: Value,
    native_symbols: Value,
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
    pub fn stack(&mut self, picked: &Picked, slice: &Slice, libraries: &mut Numbering<Library>) -> u32 {
        let mut stack = None;
        for (depth, location) in picked.frames().rev().map(|frame| frame.location).enumerate() {
            if self.last.get(depth).is_none_or(|&(known, _)| known != location) {
                let known = self.steps.get(&(stack, location)).copied();
                let step = (location, known.or_else(|| self.add_step(stack, location, slice, libraries)));
                self.last.truncate(depth);
                self.last.push(step);
            }
            stack = self.last[depth].1;
        }
        stack.unwrap_or_default()
    }

    fn add_step(
        &mut self,
        prefix: Option<u32>,
        location: LocationId,
        slice: &Slice,
        libraries: &mut Numbering<Library>,
    ) -> Option<u32> {
        if !self.frames_at.contains_key(&location) {
            let frames = self.add_frames(location, slice, libraries);
            self.frames_at.insert(location, frames);
        }
        let frames = self.frames_at[&location].iter();
        let stack = frames.fold(prefix, |prefix, &frame| Some(self.stacks.number((prefix, frame))))?;
        self.steps.insert((prefix, location), stack);
        Some(stack)
    }

    fn add_frames(&mut self, location: LocationId, slice: &Slice, libraries: &mut Numbering<Library>) -> Vec<u32> {
        let (names, files) = (slice.names, &slice.timeline.files);
        let physical = names.function(names.own_frame(location).function);
        let resource = (physical.file != FileId::UNKNOWN).then(|| {
            *self.resource_of.entry(physical.file).or_insert_with(|| {
                let library = libraries.number(Library::new(&files[physical.file], slice.header));
                self.resources
                    .number(Resource { name: self.strings.number(files[physical.file].name().into()), library })
            })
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
                let library = self.resources.values[resource as usize].library;
                symbol = Some(self.symbols.number(Symbol { name, library, address }));
            }
            let line = frame.line.filter(|at| at.line > 0 && Some(at.file) == source_file).map(|at| at.line);
            self.frames.number(Frame { function, line, inline_depth, symbol, category })
        });
        frames.collect()
    }

    pub fn written(&self) -> Written<'_> {
        let (prefix, frame) = self.stacks.values.iter().copied().unzip();
        let (null, zero, no) = (Value::Null, json!(0), json!(false));
        Written {
            stack_table: StackTable { length: self.stacks.values.len(), prefix, frame },
            frame_table: table(
                &self.frames,
                &[
                    ("func", |frame| frame.function.into()),
                    ("line", |frame| frame.line.into()),
                    ("inlineDepth", |frame| frame.inline_depth.into()),
                    ("nativeSymbol", |frame| frame.symbol.into()),
                    ("category", |frame| frame.category.into()),
                ],
                &[("address", &json!(-1)), ("subcategory", &zero), ("innerWindowID", &zero), ("column", &null)],
            ),
            func_table: table(
                &self.functions,
                &[
                    ("name", |function| function.name.into()),
                    ("resource", |function| function.resource.map_or(-1, i64::from).into()),
                    ("fileName", |function| function.source_file.into()),
                ],
                &[("isJS", &no), ("relevantForJS", &no), ("lineNumber", &null), ("columnNumber", &null)],
            ),
            resource_table: table(
                &self.resources,
                &[("name", |resource| resource.name.into()), ("lib", |resource| resource.library.into())],
                &[("host", &null), ("type", &json!(LIBRARY))],
            ),
            native_symbols: table(
                &self.symbols,
                &[
                    ("name", |symbol| symbol.name.into()),
                    ("libIndex", |symbol| symbol.library.into()),
                    ("address", |symbol| symbol.address.into()),
                ],
                &[("functionSize", &null)],
            ),
            string_array: self.strings.values.iter().map(|text| &**text).collect(),
        }
    }
}

/// A column's name, and its value in a row.
type Column<T> = (&'static str, fn(&T) -> Value);

/// An array for each column, some of which are `constant`.
fn table<T>(rows: &Numbering<T>, columns: &[Column<T>], constant: &[(&str, &Value)]) -> Value {
    let length = rows.values.len();
    let columns = columns.iter().map(|&(name, cell)| (name, Value::from_iter(rows.values.iter().map(cell))));
    let constant = constant.iter().map(|&(name, value)| (name, vec![value.clone(); length].into()));
    Value::from_iter(columns.chain(constant).chain([("length", length.into())]))
}
