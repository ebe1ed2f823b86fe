//! What a call tree calls each frame: a number that frames share if the tree cannot tell them apart.
//!
//! Labels are in the same order on every run, so they can break ties.

use rayon::prelude::*;

use super::{ChainKey, Query};
use crate::intern::pair;
use crate::{Frame, FunctionId, LocationId, Names};

/// A function, a line and an address.
type Key = (FunctionId, u64, u64);

pub(super) struct Labels<'a> {
    names: &'a Names,
    chain_key: ChainKey,
    /// By label, one of the frames that have it.
    pub frames: Vec<Frame>,
    /// By label, and so in order; unless functions are the labels.
    keys: Vec<Key>,
}

impl<'a> Labels<'a> {
    /// Those of all frames, if the query has call trees.
    pub fn new(names: &'a Names, query: &Query) -> Self {
        let mut labels = Self { names, chain_key: ChainKey::Function, frames: Vec::new(), keys: Vec::new() };
        match (query.chains, query.chain_key, names.all_frames()) {
            (None, ..) | (.., []) => {}
            (_, ChainKey::Function, all @ [any, ..]) => {
                labels.frames = vec![*any; names.functions().len()];
                all.iter().for_each(|&frame| labels.frames[frame.function.0 as usize] = frame);
            }
            (_, chain_key, all) => {
                labels.chain_key = chain_key;
                let own = || (0..names.place_count() as u32).map(|id| names.own_frame(LocationId(id))).collect();
                let frames: Vec<Frame> = if query.inline { all.into() } else { own() };
                let mut keyed: Vec<_> = frames.into_par_iter().map(|frame| (labels.key(frame), frame)).collect();
                keyed.par_sort_unstable_by_key(|&(key, _)| key);
                keyed.dedup_by_key(|&mut (key, _)| key);
                (labels.keys, labels.frames) = keyed.into_iter().unzip();
            }
        }
        labels
    }

    /// Under [`ChainKey::Function`], it is the number of the function.
    #[inline]
    pub fn of(&self, frame: Frame) -> u32 {
        if self.chain_key == ChainKey::Function {
            return frame.function.0;
        }
        let key = self.key(frame);
        self.keys.partition_point(|&known| known < key) as u32
    }

    fn key(&self, frame: Frame) -> Key {
        let line = frame.line.map_or(u64::MAX, |line| pair(line.file.0, line.line));
        let is_by_line = self.chain_key == ChainKey::SourceLine && frame.line.is_some();
        (frame.function, line, if is_by_line { 0 } else { self.names.place(frame.location).address })
    }
}
