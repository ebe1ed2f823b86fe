//! The texts of tracepoint samples, numbered so that a row can hold one in a word.

use std::sync::Mutex;

use perfx_data::tracepoint::{FieldText, Tracepoints};
use perfx_data::{Header, Sample};

use crate::intern::Interner;
use crate::parallel::lock;
use crate::{Attribute, KernelFunctions, Needs};

/// When a worker's own copies take this many bytes, it forgets them.
const LARGEST_CACHE: usize = 8 << 20;

/// Which text of a tracepoint sample is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TracePart {
    /// The name of one field, or `None` for the whole text.
    pub field: Option<&'static str>,
    /// The only tracepoint that has the text, as `system:name`.
    pub tracepoint: Option<&'static str>,
    /// Plain values, in place of the format's words for them.
    pub raw: bool,
}

/// What a worker remembers from sample to sample, so that it takes the lock only for a text that is new to it.
#[derive(Default)]
pub(crate) struct KnownTexts {
    text: Vec<u8>,
    /// The text padded with NULs, since words are quicker to hash.
    words: Vec<u64>,
    seen: Interner<u64>,
    numbers: Vec<u32>,
}

/// Makes and numbers the texts that a fold needs. The numbers differ from run to run.
#[derive(Default)]
pub(crate) struct TraceTexts {
    tracepoints: Tracepoints,
    /// For each part that is a field, by event.
    fields: Vec<(&'static TracePart, Vec<Option<FieldText>>)>,
    pub all: Mutex<Interner<u64>>,
}

impl TraceTexts {
    pub fn new(header: &Header, needs: &Needs) -> Self {
        let parts = needs
            .attributes
            .iter()
            .filter_map(|&kept| if let Attribute::Trace(part) = kept { Some(part) } else { None });
        let tracepoints = parts.clone().next().map(|_| Tracepoints::new(header)).unwrap_or_default();
        let text_of = |part: &TracePart, event| {
            let format =
                tracepoints.get(event).filter(|format| part.tracepoint.is_none_or(|name| name == format.name))?;
            Some(format.field_text(format.fields.iter().position(|field| Some(&*field.name) == part.field)?, part.raw))
        };
        let by_event = |part| (part, header.event_ids().map(|event| text_of(part, event)).collect());
        Self {
            fields: parts.filter(|part| part.field.is_some()).map(by_event).collect(),
            tracepoints,
            all: Mutex::default(),
        }
    }

    pub fn needs_symbols(&self) -> bool {
        self.tracepoints.need_symbols()
    }

    /// The number of a sample's text.
    #[inline(never)]
    pub fn number(&self, part: &TracePart, sample: &Sample, kernel: &KernelFunctions, known: &mut KnownTexts) -> u64 {
        let (KnownTexts { text, words, seen, numbers }, symbols) = (known, |address| kernel.at(address));
        text.clear();
        match (self.fields.iter().find(|(other, _)| std::ptr::eq(*other, part)), self.tracepoints.get(sample.event)) {
            (Some((_, by_event)), _) => {
                by_event
                    .get(sample.event.index())
                    .into_iter()
                    .flatten()
                    .for_each(|field| field.write(sample.raw(), &symbols, text));
            }
            (None, Some(format)) if part.raw => format.write_fields(sample.raw(), text),
            (None, Some(format)) => format.write(sample.raw(), &symbols, text),
            (None, None) => text.extend(b"N/A"),
        }
        text.resize(text.len().next_multiple_of(8), 0);
        words.clear();
        words.extend(text.as_chunks().0.iter().copied().map(u64::from_ne_bytes));
        if seen.size() > LARGEST_CACHE {
            seen.clear();
            numbers.clear();
        }
        let index = seen.intern(words) as usize;
        if index == numbers.len() {
            numbers.push(lock(&self.all).intern(words));
        }
        numbers[index].into()
    }

    pub fn into_texts(self) -> Interner<u64> {
        std::mem::take(&mut lock(&self.all))
    }
}
