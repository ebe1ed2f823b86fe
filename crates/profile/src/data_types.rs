//! The data that each row touched: the answers of [`perfx_types`] for a whole profile, with equal types made one.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use perfx_binary::{Arch, ElfAddress, FileOffset, Image};
use perfx_data::EventId;
use perfx_data::attr::kind;
use perfx_types::{Answer, Answers, DataType, Field, Landing, Questions, Reason, Target};
use rayon::prelude::*;

use crate::observer::owner;
use crate::parallel::drop_later;
use crate::timeline::View;
use crate::{Attribute, FileId, FileKind, Files, LocationId, Names, Profile, Row, Unit};

/// `HW_BREAKPOINT_X`: a breakpoint on an instruction.
const BREAK_ON_EXECUTION: u32 = 4;
/// Units that tag one instruction and follow it, on AMD and on Arm.
const TAGGING_UNITS: [&str; 2] = ["ibs_", "arm_spe"];
/// How many mappings may lie between a file's code and the end of its variables.
const MOST_MAPPINGS: usize = 8;
/// In a value of [`Attribute::Global`], the bits that hold the place in the file.
const PLACE_BITS: u32 = 40;

/// The number of a type in one profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DataTypeId(pub u32);

/// The number of a distinct [`Target`] in one profile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TargetId(pub u32);

/// A type, which several units and files may describe.
#[derive(Clone, Debug)]
pub struct KnownType {
    /// The first description.
    pub data_type: Arc<DataType>,
    /// The typedefs that code knew it by, in alphabetical order.
    pub aliases: Vec<String>,
    /// The first file that has it.
    pub file: FileId,
}

impl KnownType {
    /// What programmers call it.
    pub fn name(&self) -> &str {
        self.aliases.first().unwrap_or(&self.data_type.name)
    }
}

/// What the samples of a row touched.
#[derive(Clone, Copy, Debug)]
pub struct Touch {
    /// The data.
    pub target: TargetId,
    /// The instruction that did it, in the file of the row's location.
    pub instruction: ElfAddress,
    /// Whether that writes.
    pub writes: bool,
}

/// The types of a profile. It is empty unless [`Detail::types`](crate::Detail::types) asked for them.
#[derive(Clone, Default)]
pub struct DataTypes {
    types: Vec<KnownType>,
    /// The type of each that is a field.
    targets: Vec<(Target, Option<DataTypeId>)>,
    /// By event, for samples that do not say that they are exact.
    landings: Vec<Landing>,
    /// By location, then by landing.
    touches: Vec<[Option<Touch>; 2]>,
    /// By the value of [`Attribute::Global`].
    globals: HashMap<u64, TargetId>,
    type_ids: HashMap<u64, DataTypeId>,
    target_ids: HashMap<TargetKey, TargetId>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum TargetKey {
    Field(DataTypeId, u64, Arc<str>),
    Other(std::mem::Discriminant<Target>, Option<Reason>),
}

/// What is asked of one file.
#[derive(Default)]
struct Asked {
    code: Vec<(LocationId, Landing)>,
    globals: Vec<u64>,
}

impl DataTypes {
    pub(crate) fn new(profile: &Profile, names: &Names) -> Self {
        let landings = profile.header.event_ids().map(|event| landing_of(profile, event)).collect();
        let mut all = Self { landings, touches: vec![[None; 2]; names.place_count()], ..Self::default() };
        let mut by_file = BTreeMap::<FileId, Asked>::new();
        for row in profile.rows() {
            let file = names.place(row.location).location.file;
            by_file.entry(file).or_default().code.push((row.location, all.landing(profile, &row)));
            if let Some(global) = global_of(profile, &row) {
                by_file.entry(FileId((global >> PLACE_BITS) as u32)).or_default().globals.push(global);
            }
        }
        let mut by_file = Vec::from_iter(by_file);
        let ask = |(file, asked): &mut (FileId, Asked)| asked.of(profile.files[*file].image(), names);
        let answers: Vec<Answers> = by_file.par_iter_mut().with_max_len(1).map(ask).collect();
        for ((file, asked), answers) in by_file.into_iter().zip(&answers) {
            for ((location, landing), &Answer { instruction, ref target, writes }) in
                asked.code.into_iter().zip(&answers.code)
            {
                let target = all.add_target(target, file);
                all.touches[location.index()][landing as usize] = Some(Touch { target, instruction, writes });
            }
            for (global, field) in asked.globals.into_iter().zip(&answers.data) {
                let target = field.clone().map(|field| all.add_target(&Target::Field(field), file));
                all.globals.extend(target.map(|target| (global, target)));
            }
        }
        drop_later(answers);
        all
    }

    fn add_target(&mut self, target: &Target, file: FileId) -> TargetId {
        let key = match target {
            Target::Field(field) => TargetKey::Field(self.add_type(field, file), field.offset, field.name.clone()),
            &Target::Unknown(reason) => TargetKey::Other(std::mem::discriminant(target), Some(reason)),
            _ => TargetKey::Other(std::mem::discriminant(target), None),
        };
        let id = if let TargetKey::Field(id, ..) = key { Some(id) } else { None };
        *self.target_ids.entry(key).or_insert_with(|| {
            self.targets.push((target.clone(), id));
            TargetId(self.targets.len() as u32 - 1)
        })
    }

    fn add_type(&mut self, Field { data_type, .. }: &Field, file: FileId) -> DataTypeId {
        let id = *self.type_ids.entry(data_type.key).or_insert_with(|| {
            self.types.push(KnownType { data_type: data_type.clone(), aliases: Vec::new(), file });
            DataTypeId(self.types.len() as u32 - 1)
        });
        let aliases = &mut self.types[id.0 as usize].aliases;
        if let Some((alias, Err(at))) = data_type.alias.as_ref().map(|alias| (alias, aliases.binary_search(alias))) {
            aliases.insert(at, alias.clone());
        }
        id
    }

    /// Where a row's address is, from the instruction that caused its samples.
    pub fn landing(&self, profile: &Profile, row: &Row) -> Landing {
        if profile.attribute(row, Attribute::IsExact) == Some(1) {
            Landing::On
        } else {
            self.landings[row.event.index()]
        }
    }

    /// What a row touched. A recorded address in a global variable settles that, unless the variable is only a pool of
    /// bytes for what the code has a struct for.
    pub fn touch(&self, profile: &Profile, row: &Row) -> Touch {
        let touch = self.touches[row.location.index()][self.landing(profile, row) as usize];
        let touch = touch.expect("every row was asked about");
        let has_members = |id| matches!(self.target(id), Target::Field(field) if !field.name.is_empty());
        let global = global_of(profile, row).and_then(|global| self.globals.get(&global).copied());
        let is_better = |&global: &TargetId| {
            let is_pool = matches!(self.target(global), Target::Field(field) if field.data_type.size == 1);
            !(is_pool && has_members(touch.target)) && self.place_of(global) != self.place_of(touch.target)
        };
        Touch { target: global.filter(is_better).unwrap_or(touch.target), ..touch }
    }

    fn place_of(&self, id: TargetId) -> Option<(DataTypeId, u64)> {
        if let Target::Field(field) = self.target(id) { Some((self.type_of(id)?, field.offset)) } else { None }
    }

    /// A target.
    pub fn target(&self, id: TargetId) -> &Target {
        &self.targets[id.0 as usize].0
    }

    /// The type that a target is in, if it is a field.
    pub fn type_of(&self, id: TargetId) -> Option<DataTypeId> {
        self.targets[id.0 as usize].1
    }

    /// A type.
    pub fn known(&self, id: DataTypeId) -> &KnownType {
        &self.types[id.0 as usize]
    }

    /// A field's type as this profile names it.
    pub fn name_of<'a>(&'a self, data_type: &'a DataType) -> &'a str {
        let own = || data_type.alias.as_ref().unwrap_or(&data_type.name).as_str();
        self.type_ids.get(&data_type.key).map_or_else(own, |&id| self.known(id).name())
    }

    /// A target as the key `typeoff` shows it.
    pub fn text(&self, target: &Target) -> String {
        match target {
            Target::Field(Field { data_type, offset, name, .. }) => {
                let offset = if *offset == 0 { "0".into() } else { format!("{offset:#x}") };
                format!("{} +{offset} ({})", self.name_of(data_type), if name.is_empty() { "no field" } else { name })
            }
            Target::Stack => "(stack operation)".into(),
            Target::Canary => "(stack canary)".into(),
            Target::Nothing => "(no memory access)".into(),
            Target::Unknown(_) => "(unknown)".into(),
        }
    }
}

impl Asked {
    /// Puts the questions in order, and answers them.
    fn of(&mut self, image: Option<&Image>, names: &Names) -> Answers {
        let offset = |location: LocationId| names.place(location).location.offset;
        self.code.sort_by_cached_key(|&(location, landing)| (offset(location), landing, location.0));
        self.code.dedup();
        self.globals.sort_unstable();
        self.globals.dedup();
        let address = |location| image.and_then(|image| image.elf_address(offset(location)));
        let code = self.code.iter().map(|&(at, landing)| (address(at).unwrap_or(ElfAddress(offset(at).0)), landing));
        let start = image.and_then(span).map_or(0, |span| span.start);
        let data = self.globals.iter().map(|global| ElfAddress(start + global % (1 << PLACE_BITS)));
        let questions = Questions { code: code.collect(), data: data.collect(), layouts: names.detail().layouts };
        image.map_or_else(
            || Answers::unknown(&questions, Reason::NoCode),
            |image| perfx_types::analyze(image, &questions),
        )
    }
}

fn global_of(profile: &Profile, row: &Row) -> Option<u64> {
    profile.attribute(row, Attribute::Global).filter(|&global| global != 0 && profile.needs.unit != Unit::Branches)
}

/// The addresses that an image takes when it is loaded.
fn span(image: &Image) -> Option<std::ops::Range<u64>> {
    let segments = image.program()?.segments().iter();
    let end = segments.clone().map(|segment| segment.address.0.saturating_add(segment.size)).max()?;
    Some(segments.map(|segment| segment.address.0).min()?..end)
}

/// The value of [`Attribute::Global`] for a data address: the file that it is in and where, or 0.
///
/// Variables without a value take no room in a file, and data mappings are not always recorded. So an address is
/// measured from the code below it, which is a fixed distance from all of its file.
pub(crate) fn global_at(files: &Files, view: &View, address: u64) -> u64 {
    let below =
        |address: u64| view.process.mappings.find(view.process.mappings.gap_around(address).start.checked_sub(1)?);
    let in_kernel = || {
        let file = view.kernel.main.file;
        Some((file, files[file].image()?.elf_address(FileOffset(address))?.0))
    };
    let in_process = || {
        let mappings = std::iter::successors(below(address), |mapping| below(mapping.start.checked_sub(1)?));
        let code = mappings.take(MOST_MAPPINGS).find(|at| at.executable && files[at.file].kind() == FileKind::Elf)?;
        let segments = files[code.file].image()?.program()?.segments().iter().filter(|segment| segment.executable);
        let segment = segments.min_by_key(|segment| segment.offset.0.abs_diff(code.offset))?;
        Some((code.file, code.file_offset(address).0.wrapping_sub(segment.offset.0).wrapping_add(segment.address.0)))
    };
    let found = match owner(view, address) {
        _ if address == 0 => None,
        perfx_data::CpuMode::Kernel => in_kernel(),
        _ => in_process(),
    };
    let value = found.and_then(|(file, address)| {
        let span = span(files[file].image()?).filter(|span| span.contains(&address))?;
        let place = Some(address - span.start).filter(|place| place >> PLACE_BITS == 0)?;
        u64::from(file.0).checked_mul(1 << PLACE_BITS).map(|file| file | place)
    });
    value.unwrap_or(0)
}

/// Where the samples of an event land. Those that a group's leader takes for its members land as the leader's do.
fn landing_of(profile: &Profile, event: EventId) -> Landing {
    let header = &profile.header;
    let leader = header.event_ids().find(|&leader| header.group_led_by(leader).any(|member| member == event));
    let event = header.event(leader.filter(|_| header.event(event).attr().sample_period == 0).unwrap_or(event));
    let attr = event.attr();
    let is_exact = match attr.kind {
        _ if profile.needs.unit == Unit::Branches => true,
        kind::SOFTWARE => !attr.is_clock(),
        kind::TRACEPOINT => true,
        // x86 traps after an access, and Arm before it.
        kind::BREAKPOINT => attr.bp_type & BREAK_ON_EXECUTION != 0 || profile.files.arch() == Some(Arch::Arm64),
        _ => attr.precise_ip() >= 2 || TAGGING_UNITS.iter().any(|unit| event.name.starts_with(unit)),
    };
    if is_exact { Landing::On } else { Landing::After }
}
