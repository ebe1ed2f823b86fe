//! One column of a row group.
//!
//! The library hashes every text that it is given, to find it in the column's dictionary, and stacks hold millions of
//! long names. But data pages hold only indexes in the dictionary, whatever its type. So a column of texts is encoded
//! as one of their numbers, and its dictionary page alone is then spelt out.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Type as PhysicalType;
use parquet::column::page::{CompressedPage, Page, PageWriteSpec, PageWriter};
use parquet::column::writer::{ColumnCloseResult, ColumnWriterImpl};
use parquet::data_type::{DataType, Int32Type, Int64Type};
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::{EnabledStatistics, WriterPropertiesPtr};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor, Type};

use super::TextId;

/// The levels of this many lists stay in the cache.
const LISTS_AT_ONCE: usize = 512;

/// The values of some rows.
#[derive(Default)]
pub struct Column<T> {
    values: Vec<T>,
    /// In an optional column, 0 for each null and 1 for each value.
    definitions: Vec<i16>,
    /// In a column of lists, the length of each.
    lengths: Vec<usize>,
}

impl<T: Copy> Column<T> {
    /// How many values there are.
    pub fn len(&self) -> usize {
        self.values.len()
    }

    #[inline]
    pub fn push(&mut self, value: T) {
        self.values.push(value);
    }

    #[inline]
    pub fn push_optional(&mut self, value: Option<T>) {
        self.definitions.push(value.is_some().into());
        self.values.extend(value);
    }

    /// Adds a list, which must not be empty, in parts.
    #[inline]
    pub fn push_list<'a>(&mut self, parts: impl Iterator<Item = &'a [T]>)
    where
        T: 'a,
    {
        let start = self.values.len();
        parts.for_each(|part| match *part {
            [only] => self.values.push(only),
            _ => self.values.extend(part),
        });
        self.lengths.push(self.values.len() - start);
    }

    /// Writes the values as pages, and forgets them.
    fn drain<D: DataType<T = T>>(&mut self, mut writer: ColumnWriterImpl<D>) -> Result<ColumnCloseResult> {
        if self.lengths.is_empty() {
            writer.write_batch(&self.values, Some(&self.definitions[..]).filter(|all| !all.is_empty()), None)?;
        }
        let (mut rest, mut repetitions) = (&self.values[..], Vec::new());
        for lengths in self.lengths.chunks(LISTS_AT_ONCE) {
            // Every element is defined, and all but a list's first repeat.
            repetitions.clear();
            for length in lengths {
                repetitions.push(0);
                repetitions.resize(repetitions.len() + length - 1, 1);
            }
            self.definitions.resize(repetitions.len(), 1);
            let values = rest.split_off(..repetitions.len()).unwrap_or_default();
            writer.write_batch(values, Some(&self.definitions), Some(&repetitions))?;
        }
        self.values.clear();
        self.definitions.clear();
        self.lengths.clear();
        writer.close()
    }
}

/// A column as a row group takes it.
pub type Encoded = (Bytes, ColumnCloseResult);

/// A column of any type.
pub enum Values<'a> {
    Short(&'a mut Column<i32>),
    Long(&'a mut Column<i64>),
    Text(&'a mut Column<TextId>),
}

impl Values<'_> {
    /// Empties the column into a chunk that a row group can take.
    pub fn encode(
        self,
        column: &ColumnDescPtr,
        properties: &WriterPropertiesPtr,
        texts: &[Arc<str>],
    ) -> Result<Encoded> {
        let mut bytes = TrackedWrite::new(Vec::new());
        let (pages, same) = (SerializedPageWriter::new(&mut bytes), (column.clone(), properties.clone()));
        let about = match self {
            Self::Short(values) => values.drain(ColumnWriterImpl::<Int32Type>::new(same.0, same.1, Box::new(pages)))?,
            Self::Long(values) => values.drain(ColumnWriterImpl::<Int64Type>::new(same.0, same.1, Box::new(pages)))?,
            Self::Text(values) => encode_texts(values, column, properties, Speller { pages, texts })?,
        };
        Ok((bytes.into_inner()?.into(), about))
    }
}

fn encode_texts(
    values: &mut Column<TextId>,
    column: &ColumnDescPtr,
    properties: &WriterPropertiesPtr,
    pages: Speller,
) -> Result<ColumnCloseResult> {
    let number = Arc::new(Type::primitive_type_builder(column.name(), PhysicalType::INT32).build()?);
    let stand_in = ColumnDescriptor::new(number, column.max_def_level(), column.max_rep_level(), column.path().clone());
    // The numbers themselves must not reach the file: neither as statistics, nor once the dictionary seems too large.
    let properties = (**properties).clone().into_builder().set_statistics_enabled(EnabledStatistics::None);
    let properties = properties.set_dictionary_page_size_limit(usize::MAX).build();
    let about =
        values.drain(ColumnWriterImpl::<Int32Type>::new(stand_in.into(), properties.into(), Box::new(pages)))?;
    let written = &about.metadata;
    let metadata = ColumnChunkMetaData::builder(column.clone())
        .set_compression_codec(written.compression_codec())
        .set_encodings_mask(*written.encodings_mask())
        .set_page_encoding_stats(written.page_encoding_stats().cloned().unwrap_or_default())
        .set_total_compressed_size(written.compressed_size())
        .set_total_uncompressed_size(written.uncompressed_size())
        .set_num_values(written.num_values())
        .set_data_page_offset(written.data_page_offset())
        .set_dictionary_page_offset(written.dictionary_page_offset())
        .build()?;
    Ok(ColumnCloseResult { metadata, ..about })
}

/// Passes pages on, with texts in place of the dictionary's numbers.
struct Speller<'a> {
    pages: SerializedPageWriter<'a, Vec<u8>>,
    texts: &'a [Arc<str>],
}

impl PageWriter for Speller<'_> {
    fn write_page(&mut self, page: CompressedPage) -> Result<PageWriteSpec> {
        let &Page::DictionaryPage { num_values, encoding, .. } = page.compressed_page() else {
            return self.pages.write_page(page);
        };
        let mut plain = Vec::new();
        for &number in zstd::bulk::decompress(page.data(), page.uncompressed_size())?.as_chunks().0 {
            let text = &self.texts[TextId::from_le_bytes(number) as usize];
            plain.extend((text.len() as u32).to_le_bytes());
            plain.extend(text.as_bytes());
        }
        let buf = zstd::bulk::compress(&plain, 1)?.into();
        let page = Page::DictionaryPage { buf, num_values, encoding, is_sorted: false };
        self.pages.write_page(CompressedPage::new(page, plain.len()))
    }

    fn close(&mut self) -> Result<()> {
        self.pages.close()
    }
}
