//! The samples of a pprof profile, which are nearly all of its bytes.

use std::cmp::Ordering;

use foldhash::HashMap;
use perfx_profile::{Row, Thread};
use prost::Message;
use prost::encoding::{decode_varint, encode_varint};
use rayon::prelude::*;

use super::proto;
use crate::export::signed;

const SAMPLES_IN_A_PIECE: usize = 1024;

/// An encoded id, which stacks have millions of.
#[derive(Clone, Copy)]
struct Varint {
    bytes: [u8; 7],
    length: u8,
}

impl Varint {
    fn new(id: u32) -> Self {
        let mut bytes = [0; 7];
        encode_varint(id.into(), &mut &mut bytes[..]);
        Self { bytes, length: prost::encoding::encoded_len_varint(id.into()) as u8 }
    }

    #[inline]
    fn write(self, out: &mut Vec<u8>) {
        // A copy of a fixed size is no call.
        let end = out.len() + usize::from(self.length);
        out.extend_from_slice(&self.bytes);
        out.truncate(end);
    }
}

/// Appends a profile with nothing but a sample for each row. `id_of` is by location.
pub fn write(rows: &[Row], id_of: &[u32], labels: &HashMap<Thread, Vec<proto::Label>>, out: &mut Vec<u8>) {
    let ids = Vec::from_iter(id_of.iter().copied().map(Varint::new));
    let encode = |rows: &[Row]| {
        let (mut one, mut bytes) = (proto::Profile { sample: vec![<_>::default()], ..<_>::default() }, Vec::new());
        let ends = Vec::from_iter(rows.iter().map(|row| {
            let proto::Sample { location_id, value, label } = &mut one.sample[0];
            location_id.clear();
            [&row.location].into_iter().chain(row.stack).for_each(|at| ids[at.index()].write(location_id));
            [signed(row.cost.samples), signed(row.cost.period)][..].clone_into(value);
            label.clone_from(&labels[&row.thread]);
            one.encode(&mut bytes).expect("a vector grows");
            bytes.len()
        }));
        (bytes, ends)
    };
    let pieces: Vec<_> = rows.par_chunks(SAMPLES_IN_A_PIECE).map(encode).collect();
    let mut samples = Vec::with_capacity(rows.len());
    for (bytes, ends) in &pieces {
        let starts = [&0].into_iter().chain(ends);
        samples
            .extend(starts.zip(ends).map(|(&start, &end)| &bytes[start..end]).map(|sample| (stack_in(sample), sample)));
    }
    // Samples with the same callers compress better, and their order must not be the fold's.
    samples.par_sort_unstable_by(|a, b| compare_from_end(a.0, b.0).then_with(|| a.1.cmp(b.1)));
    out.reserve(pieces.iter().map(|(bytes, _)| bytes.len()).sum());
    samples.into_iter().for_each(|(_, sample)| out.extend_from_slice(sample));
}

/// The ids in an encoded sample. They follow a key and a length for the sample, and the same for themselves.
fn stack_in(mut sample: &[u8]) -> &[u8] {
    let [.., length] = [(); 4].map(|()| decode_varint(&mut sample).expect("what was just encoded"));
    &sample[..length as usize]
}

/// As the reversed bytes would compare.
#[inline]
fn compare_from_end(a: &[u8], b: &[u8]) -> Ordering {
    let words = a.as_rchunks::<8>().1.iter().rev().zip(b.as_rchunks::<8>().1.iter().rev());
    let equal = 8 * words.take_while(|(a, b)| a == b).count();
    a[..a.len() - equal].iter().rev().cmp(b[..b.len() - equal].iter().rev())
}
